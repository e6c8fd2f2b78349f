"""A checkpoint's chapter."""
