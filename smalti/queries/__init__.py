"""The SSB and TPC-H queries, and what runs, checks and times them."""
