"""How often a shift is seen, how well its cost is estimated, and how safe the verdict makes the pick."""
