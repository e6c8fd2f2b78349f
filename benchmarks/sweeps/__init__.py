"""Choosing among the runs of a sweep, and among pretrained backbones."""
