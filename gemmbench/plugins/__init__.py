"""Find providers, load them, and keep each one apart from the others. `specs` and `source` need no torch."""
