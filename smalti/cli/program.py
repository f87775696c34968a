"""The group that every command joins, and its handling of failures."""

import io
import sys
import warnings
from typing import Any

import click

from smalti.cli import process
from smalti.errors import Error

_INTERRUPTED = 130


def _complain(kind: str, message: object) -> None:
    from smalti.display.terminal import complain

    complain(kind, message)


class _Program(click.Group):
    """Turns each failure that a user can cause into one line on stderr. Click itself hushes a closed pipe."""

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self.main(*arguments, obj=process.OWN, **options)

    def main(self, *arguments: Any, **options: Any) -> Any:
        options["standalone_mode"] = False
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: _complain("warning", message)
                sys.exit(super().main(*arguments, **options))
        except click.exceptions.NoArgsIsHelpError as error:
            error.show()
            sys.exit(error.exit_code)
        except click.ClickException as error:
            _complain("error", " ".join(error.format_message().split()))
            sys.exit(error.exit_code)
        except click.Abort:
            sys.exit(_INTERRUPTED)
        except (Error, OSError, MemoryError) as error:
            _complain("error", "out of memory" if isinstance(error, MemoryError) else error)
            sys.exit(1)


@click.group(cls=_Program, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="smalti")
def main() -> None:
    """Smalti runs SQL as fused kernels over packed columns, on the GPU or the CPU."""


@main.command()
def info() -> None:
    """Show the devices, the kernel cache and the versions."""
    from smalti.display.reports import print_info

    print_info()
