"""From a pick to one model on disk, as steps over a state dict: average, align, write.

reading    the checkpoints' weights, checked against what was measured
mean       the mean of those that belong together, with `likeness` to tell and `adapters` for factors
writing    save a state dict in the run's own format
average    the mean alone
ship       all the steps; `shipment` is its result

A state dict here has the model's keys. What else the checkpoint holds that was trained, such as a second
network, is in it under keys with a colon, which the model does not take.
"""
