"""Providers' kernels in the user's own torch program: `bind` and `apply`."""
