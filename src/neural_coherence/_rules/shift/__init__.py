"""The statistics of one model on source and target examples. docs/method.md gives the constants' reasons.

channels    how far each channel of a layer has moved, and what would move it back
detection   whether the examples differ from the source by more than chance
symptoms    how much a shift shows in the outputs
estimate    the accuracy to expect
"""
