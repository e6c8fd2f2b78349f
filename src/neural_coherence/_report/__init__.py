"""Why a pick was made, as figures and as one offline page.

entry           `report` and `figures`
picks           from what the user passed to the picks to explain
checkpoints/    a checkpoint's chapter: its words, and the numbers and plots behind them
datasets/       the same for a dataset
content         what a chapter is made of
confidence      how sure a pick is, in words
canvas          the look that all plots share
gallery         the target examples, on request
page            chapters to HTML
destination     where a report may be written; the only file here that the command imports at its start
"""
