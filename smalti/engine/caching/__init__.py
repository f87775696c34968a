"""Which segments each device keeps, and where kernels find the others."""
