"""The commands for a user's own data: `smalti sql`, `explain`, `import` and `drop`."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import click

from smalti.cli.options import (
    PATH,
    connection_options,
    pairs,
    reading_options,
    scheduler_option,
    take_reading_options,
    together,
)
from smalti.cli.process import import_engine
from smalti.cli.program import main
from smalti.errors import Error

if TYPE_CHECKING:
    from smalti.database import Database
    from smalti.display.terminal import ProgressBars

_query_options = together(
    click.argument("query", required=False),
    click.option(
        "-f", "--file", type=click.File(encoding="utf-8-sig"), help="Read the SQL here; - is stdin."
    ),
    click.option(
        "--data",
        type=PATH,
        multiple=True,
        required=True,
        help="A folder, file, glob or saved database. Repeatable.",
    ),
    connection_options,
    scheduler_option,
    reading_options,
)


def _read_query(query: str | None, file: TextIO | None) -> str:
    """From stdin, if neither is given."""
    if query is not None and file is not None:
        raise click.UsageError("give a query or -f FILE, not both")
    if query is None and file is None:
        file = io.StringIO() if sys.stdin is None else click.open_file("-", encoding="utf-8-sig")  # type: ignore[assignment]
    try:
        return file.read() if file else os.fsencode(query or "").decode()
    except UnicodeDecodeError as error:
        raise Error(f"{file.name if file else 'the query'} is not UTF-8 text") from error


@contextmanager
def _database(
    paths: tuple[Path, ...], options: dict[str, Any]
) -> Iterator[tuple["Database", "ProgressBars"]]:
    from smalti.database import Database, open_for_reading, open_session
    from smalti.display.terminal import ProgressBars

    reading, bars = take_reading_options(options), ProgressBars()
    with (
        closing(open_session(**options, progress=bars)) as session,
        open_for_reading(session, paths, reading) as sources,
    ):
        session.add_tables(sources)
        yield Database(session), bars


def _is_typing(query: str | None, file: TextIO | None) -> bool:
    return query is None and file is None and sys.stdin is not None and sys.stdin.isatty()


@main.command()
@_query_options
@click.option(
    "--format", "output_format", type=click.Choice(["table", "csv", "json"]), help="[default: table]"
)
@click.option("--out", type=PATH, metavar="FILE", help="Write here: .csv, .json, .parquet, .arrow.")
@click.option("--raw-text", is_flag=True, help="In CSV, leave text that looks like a formula.")
@click.option("--max-rows", type=click.IntRange(0), help="To show in a table.  [default: 1000; shell: 40]")
def sql(
    query: str | None,
    file: TextIO | None,
    data: tuple[Path, ...],
    output_format: str | None,
    out: Path | None,
    raw_text: bool,
    max_rows: int | None,
    **options: Any,
) -> None:
    """Run SQL on files or a saved database. With no query, start a shell."""
    is_typing = _is_typing(query, file)
    if is_typing and out:
        raise click.UsageError("--out needs a query")
    text = "" if is_typing else _read_query(query, file)
    import_engine(needs_pandas=bool(options["scheduler"]))
    from smalti.display.results import save_result
    from smalti.saved import is_database
    from smalti.shell.commands import Shell
    from smalti.shell.statements import split_statements

    statements = split_statements(text)
    if (out or query is not None) and not statements:
        raise click.UsageError("the query is empty")
    if out and len(statements) > 1:
        raise click.UsageError(f"--out takes one query, not {len(statements)}")
    if out and is_database(Path(os.path.realpath(out)).parent):
        raise Error(f"cannot write {out}: its folder is a saved database")
    with _database(data, options) as (database, bars):
        shown = (40 if is_typing else 1000) if max_rows is None else max_rows
        shell = Shell(database, bars, output_format or "table", shown, is_typing, raw_text)
        if is_typing:
            from smalti.shell.prompt import interact

            interact(shell)
        elif out:
            save_result(shell.answer(statements[0]), output_format, out, raw_text)
        else:
            with suppress(EOFError):
                for statement in statements:
                    shell.run(statement)


@main.command()
@_query_options
@click.option("--analyze", is_flag=True, help="Run the query, and add what was measured.")
@click.option("--kernel", is_flag=True, help="Add the generated kernels.")
def explain(
    query: str | None,
    file: TextIO | None,
    data: tuple[Path, ...],
    analyze: bool,
    kernel: bool,
    **options: Any,
) -> None:
    """Show how a query runs."""
    if _is_typing(query, file):
        raise click.UsageError("give a query or -f FILE")
    text = _read_query(query, file)
    import_engine(needs_pandas=bool(options["scheduler"]))
    from smalti.display.terminal import say

    with _database(data, options) as (database, bars), bars:
        plan = database.explain(text, analyze=analyze, kernel=kernel)
    say(plan)


def _orders(
    _context: click.Context, _option: click.Parameter, values: tuple[str, ...]
) -> dict[str | None, str]:
    orders = {table or None: columns for table, _, columns in (value.rpartition(":") for value in values)}
    if len(orders) < len(values):
        raise click.BadParameter("give it once for each table, with commas between the columns")
    return orders


@main.command("import")
@click.argument("source", type=PATH, nargs=-1, required=True)
@click.argument("database", type=PATH)
@click.option("--table", metavar="NAME", help="Make one table of this name from the source.")
@click.option("--append", is_flag=True, help="Add rows to tables that exist, instead of replacing them.")
@click.option(
    "--cluster-by",
    multiple=True,
    metavar="[TABLE:]A,B",
    callback=_orders,
    help="Order this table, or the largest, by these columns. Repeatable.",
)
@click.option(
    "--reference",
    "references",
    multiple=True,
    metavar="COLUMN=TABLE.KEY",
    callback=pairs,
    help="A foreign key, through which --cluster-by can name a dimension's columns. Repeatable.",
)
@connection_options
@reading_options
def import_data(
    source: tuple[Path, ...],
    database: Path,
    table: str | None,
    append: bool,
    cluster_by: dict[str | None, str],
    references: dict[str, str],
    **options: Any,
) -> None:
    """Pack files into a saved database, which is created if it is missing."""
    if append and (cluster_by or references):
        raise click.UsageError("--append keeps each table's order: leave out --cluster-by and --reference")
    if table is not None and (len(source) > 1 or not table):
        raise click.UsageError("--table takes a name and one source: a file, a folder or a quoted glob")
    import_engine()
    from smalti.database import Database, open_session
    from smalti.display.terminal import ProgressBars, counted, say
    from smalti.inputs import local_path, open_paths, open_table
    from smalti.saved import is_database

    reading, bars, path = take_reading_options(options), ProgressBars(), local_path(database)
    if append and not is_database(path):
        raise Error(f"cannot append: {path} is not a Smalti database")

    def read() -> dict[str, Any]:
        return {table: open_table(table, source[0], reading)} if table else open_paths(source, reading)

    sources = {} if append else read()  # first, so that a bad file creates nothing
    with bars, Database(open_session(**options, progress=bars), path) as saved:
        before = {name.casefold(): saved.row_count(name) for name in saved.tables}
        if append:
            reading = reading.appending_to(saved.tables.values())
            sources = read()
            saved.append_sources(sources)
        else:
            saved.load_sources(sources, cluster_by, references)
    for name, rows in sources.items():
        done = f"{counted(sum(rows.piece_rows), 'row')} {'appended' if append else 'saved'} in {path}"
        old = None if append else before.get(name.casefold())
        say(f"{name}: {done}" + ("" if old is None else f", in place of {old:,}"))


@main.command()
@click.argument("database", type=PATH)
@click.argument("tables", metavar="TABLE...", nargs=-1, required=True)
def drop(database: Path, tables: tuple[str, ...]) -> None:
    """Remove tables from a saved database."""
    from smalti.database import open_session
    from smalti.saved import SavedDatabase, is_database

    if not is_database(database):
        raise Error(f"{database} is not a Smalti database")
    with closing(open_session("cpu")) as session, closing(SavedDatabase(database, session)) as saved:
        saved.drop(*tables)
