"""Random tables and queries, compared with DuckDB. A seed decides everything about a case."""
