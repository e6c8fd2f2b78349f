"""Which dataset to pre-train on (Eq. 6): train briefly on mixtures, measure, compare.

mixtures    what a mixture is, and its name
mixed       the dataset that a training function draws one from
examples    the candidates' and targets' examples, checked before anything is trained
trainers    where a mixture's model comes from: the user's function, or models trained already
job         from a mixture to its measurements, here or on a worker
trials      each model's measurements, made once and kept
evidence    the trials as one target sees them
rules       NumPy only: moments in, a ranking out
search      the entry points
selection   the result
"""
