"""The warp-specialised kernel for 4-bit weights on Hopper, in Gluon."""
