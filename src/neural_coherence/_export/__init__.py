"""From a pick to weights on disk, as steps over a state dict.

picked    open the pick's checkpoints, and check that they are those that were measured
mean      the mean of those that belong together, with `likeness` to tell and `adapters` for factors
writing   save a state dict in the run's own format
average   the three in a row

A state dict here has the model's keys. What else the checkpoint holds that was trained, such as a second
network, is in it under keys with a colon, which the model does not take.
"""
