"""The kernel for 2:4 sparse A."""
