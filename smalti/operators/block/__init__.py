"""Block primitives: the pieces of a query kernel, each written once for the CPU and the GPU."""
