"""Find providers, load them, and keep each one apart from the others. `specs` needs no torch."""
