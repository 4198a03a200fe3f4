"""The kernel for a few rows times a large weight matrix."""
