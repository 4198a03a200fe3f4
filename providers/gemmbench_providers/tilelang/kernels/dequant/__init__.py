"""The kernel for 4-bit and fp8 weights under 16-bit activations, which it unpacks in registers."""
