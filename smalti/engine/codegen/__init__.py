"""Renders pipelines as Python kernels made of block primitives."""
