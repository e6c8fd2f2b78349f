"""From measurements to a decision, in NumPy.

rule            what a rule is given, and the verdict that it gives back
choice          one ranking, resampling and explanation for whatever is chosen
checkpoints/    the rules for a run, one a file, and `Selection`
datasets/       the rules for pre-training data, and `DatasetSelection`
"""
