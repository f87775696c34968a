"""`python -m smalti`."""

from smalti.cli import main

main(prog_name="smalti")
