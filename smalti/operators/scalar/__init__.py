"""Scalar primitives: what kernels do with the values of one row, written once for the CPU and the GPU."""
