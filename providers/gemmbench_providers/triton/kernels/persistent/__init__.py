"""The kernel for large problems, fed by TMA."""
