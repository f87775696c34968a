"""What the command line shows: results, reports and progress."""
