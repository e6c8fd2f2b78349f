"""What was measured and what was assumed, in memory and on disk. Nothing here imports torch."""
