"""Logical plans: their nodes, rewrites and join order."""
