"""Map a job over items on a Ray cluster. Nothing here knows what the items are."""
