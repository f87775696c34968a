"""Star Schema Benchmark data: its schema, a generator, and the text files of dbgen."""
