"""Which dataset to pre-train on (Eq. 6): train briefly on mixtures, and measure each model.

search      the entry points
examples    the candidates' and targets' examples, checked before anything is trained
trainers    where a mixture's model comes from: the user's function, or models trained already
runner      from a mixture to its trial, here or on a worker
trials      each trial, made once; `store` keeps them
mixed       the dataset that a training function draws a mixture from
"""
