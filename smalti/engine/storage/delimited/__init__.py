"""CSV and TSV: find the table in the file, split its rows, then type each column from all its values."""
