"""Seeded studies of cache policies, join strategies and the number of devices."""
