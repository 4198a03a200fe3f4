"""What the providers with kernels of their own share, whatever language the kernels are in."""
