"""How results leave the library. A name is text wherever it goes: terminal, notebook or spreadsheet.

text    labelled facts, for a terminal and for a notebook
table   tidy columns, and their CSV
files   a file that is written whole or not at all
"""
