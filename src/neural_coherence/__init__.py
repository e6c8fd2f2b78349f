"""Pick the checkpoint to ship from a handful of unlabeled examples of the data it will meet."""
