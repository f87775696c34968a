"""Compiles plain Python functions into kernels, and launches them on the CPU or a CUDA GPU."""

from smalti.operators.targets.base import Argument, Array, Kernel, Target, address_of

__all__ = ["Argument", "Array", "Kernel", "Target", "address_of"]
