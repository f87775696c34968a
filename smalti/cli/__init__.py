"""The `smalti` command. Each command imports what it needs, so that `--help` is quick."""

from smalti.cli import benchmarks, data, experiments
from smalti.cli.program import main

__all__ = ["benchmarks", "data", "experiments", "main"]
