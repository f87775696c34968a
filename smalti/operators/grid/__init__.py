"""The GPU side of the device-wide operators: their kernels, and the code that launches them."""
