"""Rotate the operands, check the calls and time them."""
