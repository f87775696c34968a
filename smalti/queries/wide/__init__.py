"""`smalti bench wide`: queries unlike SSB's and TPC-H's, timed beside DuckDB."""
