"""Runs one statement: a query, or one of the shell's own commands."""

import re
import sys
import time
from difflib import get_close_matches

import pyarrow as pa

from smalti.database import Database
from smalti.display.results import print_result
from smalti.display.terminal import ProgressBars, say
from smalti.engine.types import from_arrow
from smalti.errors import Error

COMMANDS = {
    ".tables": ("", "List the tables; also SHOW TABLES;"),
    ".describe": ("[TABLE]", "List a table's columns, or every table's; also DESCRIBE TABLE;"),
    ".timer": ("on|off", "Show how long each query takes"),
    ".format": ("table|csv|json", "Choose how results are printed"),
    ".rows": ("N", "Show at most this many rows of a table"),
    ".help": ("", "Show this"),
    ".quit": ("", "Leave; also Ctrl-D"),
}
# What users of DuckDB, SQLite and psql will try.
_ALIASES = {
    **dict.fromkeys((".schema", r"\d"), ".describe"),
    **dict.fromkeys((".exit", ".q", r"\q", "quit", "exit"), ".quit"),
    **dict.fromkeys(("help", r"\?"), ".help"),
    r"\dt": ".tables",
    r"\timing": ".timer",
    ".mode": ".format",
    ".maxrows": ".rows",
}
_COMMENTS = r"(?:\s|--[^\n]*\n)*+"
_SHOW_TABLES = re.compile(rf"{_COMMENTS}show\s+tables\s*", re.I)
_DESCRIBE = re.compile(rf"""{_COMMENTS}desc(?:ribe)?\s+(?:table\s+)?("[^"]+"|\S+)\s*""", re.I)
_EXPLAIN = re.compile(rf"{_COMMENTS}explain\s+(analyze\s+)?(.*)", re.I | re.S)


class Shell:
    def __init__(
        self,
        database: Database,
        bars: ProgressBars,
        output_format: str,
        max_rows: int,
        timing: bool,
        raw_text: bool = False,
    ) -> None:
        self.database = database
        self._bars = bars
        self._format, self._max_rows, self._timing = output_format, max_rows, timing
        self._raw_text = raw_text

    def run(self, statement: str) -> None:
        """Raises EOFError for `.quit`."""
        if statement.startswith((".", "\\")) or statement.lower() in _ALIASES:
            name, *argument = statement.split(None, 1)
            self._command(_ALIASES.get(name.lower(), name.lower()), "".join(argument))
        elif explained := _EXPLAIN.fullmatch(statement):
            with self._bars:
                plan = self.database.explain(explained[2], analyze=bool(explained[1]))
            say(plan)
        elif (listing := self._listing(statement)) is not None:
            self._print_whole(listing)
        else:
            started = time.perf_counter()
            answer = self.answer(statement)
            seconds = time.perf_counter() - started
            print_result(answer, self._format, self._max_rows, self._raw_text)
            if self._timing:
                print(f"Time: {seconds * 1000:,.2f} ms", file=sys.stderr)

    def answer(self, statement: str) -> pa.Table:
        if (listing := self._listing(statement)) is not None:
            return listing
        with self._bars:
            return self.database.sql(statement).to_arrow()

    def _listing(self, statement: str) -> pa.Table | None:
        if described := _DESCRIBE.fullmatch(statement):
            return self._columns(described[1])
        return self._tables() if _SHOW_TABLES.fullmatch(statement) else None

    def _print_whole(self, listing: pa.Table) -> None:
        print_result(listing, self._format, len(listing), self._raw_text)

    def _command(self, name: str, argument: str) -> None:
        match name, argument.lower():
            case ".tables", "":
                self._print_whole(self._tables())
            case ".describe", _:
                self._print_whole(self._columns(argument))
            case ".timer", "on" | "off" | "" as setting:
                self._timing = setting == "on" if setting else not self._timing
            case ".format", "table" | "csv" | "json" as output_format:
                self._format = output_format
            case ".rows", count if re.fullmatch("[0-9]{1,18}", count):
                self._max_rows = int(count)
            case ".help", _:
                say("End a query with a semicolon. EXPLAIN [ANALYZE] before it shows its plan.")
                say("Tab completes names, Ctrl-R searches the history, and Ctrl-C cancels a query.\n")
                for command, (arguments, meaning) in COMMANDS.items():
                    say(f"{f'{command} {arguments}':24}{meaning}")
            case ".quit", _:
                raise EOFError
            case _ if name in COMMANDS:
                raise Error(f"write it as {name} {COMMANDS[name][0]}".rstrip())
            case _:
                raise Error(f"there is no command {name}; .help lists them")

    def _tables(self) -> pa.Table:
        tables = dict(sorted(self.database.tables.items()))
        return pa.table(
            {
                "name": pa.array(tables, pa.string()),
                "rows": pa.array(map(self.database.row_count, tables), pa.int64()),
                "columns": pa.array(map(len, tables.values()), pa.int64()),
            }
        )

    def _columns(self, written: str) -> pa.Table:
        tables, wanted = self.database.tables, written.strip("\"'`")
        names = [name for name in sorted(tables) if not wanted or name.casefold() == wanted.casefold()]
        if wanted and not names:
            close = get_close_matches(wanted, list(tables), 1)
            raise Error(f"there is no table {wanted!r}" + (f"; did you mean {close[0]}?" if close else ""))
        rows = [
            (name, field.name, str(from_arrow(field.type) or f"{field.type} (queries cannot read it)"))
            for name in names
            for field in tables[name]
        ]
        columns = {
            heading: pa.array([row[index] for row in rows], pa.string())
            for index, heading in enumerate(("table", "column", "type"))
        }
        return pa.table(columns).drop_columns(["table"] if wanted else [])
