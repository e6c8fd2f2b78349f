"""Does the target help to pick a checkpoint of a model that is no single-label classifier?"""
