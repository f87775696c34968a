"""Runs queries on the workers of a Dask cluster."""
