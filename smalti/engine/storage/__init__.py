"""Tables: reading Arrow data and packing it into segments."""
