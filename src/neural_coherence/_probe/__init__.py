"""One model and some examples in, arrays out.

probe         one pass over examples, for the collectors that it is given
collectors    what can be gathered in a pass; `moments` and `reducer` are Eq. 1
readout       the model's task, from `output_shape` and `task_clues`, and its outputs as that task's
measurement   the source, the targets and the collectors that make one checkpoint's reading
setup_check   whether the model is being run as it was trained
"""
