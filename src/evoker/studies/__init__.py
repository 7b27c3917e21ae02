"""Studies: the papers' experiments."""
