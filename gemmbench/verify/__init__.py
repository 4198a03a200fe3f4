"""Seeded values, their float64 reference, the bounds on an error, and the mistakes behind wrong values."""
