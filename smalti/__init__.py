"""Smalti: SQL compiled into fused kernels over packed Arrow columns."""
