"""How long measuring takes, against a bare forward pass and against a good hand-written loop."""
