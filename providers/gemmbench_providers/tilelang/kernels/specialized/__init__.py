"""The warp-specialised kernel for large problems on Hopper."""
