"""Everything that runs the model: examples and weights go in, `Trajectories` come out."""
