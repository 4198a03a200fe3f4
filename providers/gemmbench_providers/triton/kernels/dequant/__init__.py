"""The kernel for 4-bit weights, which it unpacks in registers."""
