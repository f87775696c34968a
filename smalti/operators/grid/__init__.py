"""The GPU side of the device-wide operators: kernels over a grid of blocks, and the code that launches them."""
