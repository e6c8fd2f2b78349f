"""Which dataset to pre-train on: under a pretrained encoder, or by brief trainings on mixtures (Eq. 6).

search      the entry points
samples     a dataset's size and kind, and examples of bounded cost
encoders    the pretrained network for them; `encoding` runs it, and keeps what `channels` gathers
examples    the candidates' and targets' examples, checked before anything is trained
profiles    statistics of the inputs, which show a target that is like no candidate
trainers    where a mixture's model comes from: the user's function, or models trained already
runner      from a mixture to its trial, here or on a worker
trials      each trial, made once; `store` keeps them
mixed       the dataset that a training function draws a mixture from
"""
