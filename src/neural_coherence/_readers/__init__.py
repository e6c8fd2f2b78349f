"""Readers: what people have on disk becomes checkpoints, a model and examples."""
