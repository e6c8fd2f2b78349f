"""A dataset's chapter."""
