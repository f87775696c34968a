"""One seed's tables and query, and the judgement of Smalti's answer."""

import traceback
from enum import StrEnum
from random import Random
from unittest.mock import patch

import duckdb
import pyarrow as pa
from support import Pair, setups

from fuzz.queries import random_query
from fuzz.tables import random_tables
from smalti.engine.storage import dictionary, pieces
from smalti.errors import Error, UnsupportedError
from smalti.queries.reference import Outcome, compare

_DRAWS = 20
_MOST_RESULT_ROWS = 20_000
# The most texts that the planner looks through, and that are always sorted. Low limits give tiny columns the
# handling of large ones.
_USUAL_TEXT_LIMITS = dictionary.SMALL_DICTIONARY, pieces.ALWAYS_SORTED_TEXTS
_TEXT_LIMITS = [_USUAL_TEXT_LIMITS] * 3 + [(4, 4), (4, pieces.ALWAYS_SORTED_TEXTS)]


class Finding(StrEnum):
    AGREED = "agreed"
    AGREED_UNOPTIMISED = "agreed once DuckDB's optimiser was off"
    EMPTY = "empty"
    BOTH_FAILED = "failed on both sides"
    UNSUPPORTED = "refused as unsupported"
    DIFFERED = "differed"


class Case:
    def __init__(self, seed, device, spread=False):
        """If `spread`, the query runs on several devices or in little memory."""
        random = Random(seed)
        self.tables, relations = random_tables(random)
        self.options = {"device": device, "cramped": random.random() < 0.5}
        if spread:
            self.options |= Random(-seed).choice(list(setups(device).values()))
        self.text_limits = random.choice(_TEXT_LIMITS)
        self.pair = Pair(tables=self.tables, **self.options)
        # DuckDB is quick and compiling is slow, so draw until a query is worth compiling.
        may_be_empty = random.random() < 0.1
        for _ in range(_DRAWS):
            self.query = random_query(random, relations)
            self.expected = self.ask_duckdb()
            if _is_telling(self.expected, may_be_empty):
                break

    def __str__(self):
        settings = f"{self.options}, text limits: {self.text_limits}"
        return f"{self.query.sql};\n-- {settings}, parameters: {self.query.parameters}"

    def ask_duckdb(self):
        """DuckDB's result, cut short if it is long, or its error."""
        try:
            batches, rows = [], 0
            reader = self.pair.duckdb.sql(self.query.sql, params=self.query.parameters).to_arrow_reader(4096)
            for batch in reader:
                batches.append(batch)
                if (rows := rows + len(batch)) > _MOST_RESULT_ROWS:
                    break
            return pa.Table.from_batches(batches, reader.schema)
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            return error

    def ask_smalti(self):
        small, always_sorted = self.text_limits
        with (
            patch.object(dictionary, "SMALL_DICTIONARY", small),
            patch.object(pieces, "ALWAYS_SORTED_TEXTS", always_sorted),
        ):
            return self.pair.session.sql(self.query.sql, self.query.parameters).to_arrow()

    def judge(self):
        """A finding, and what went wrong if anything did."""
        finding, detail = self._judge_runs()
        if finding is Finding.DIFFERED:
            # DuckDB 2.0 misplaces filters above a FULL JOIN, and packs yearweek() keys into too few bits.
            self.pair.duckdb.execute("PRAGMA disable_optimizer")
            self.expected = self.ask_duckdb()
            self.pair.session.add_tables({})  # forgets the plan, so that a first run is judged again
            if self._judge_runs()[0] in (Finding.AGREED, Finding.EMPTY):
                return Finding.AGREED_UNOPTIMISED, detail
        return finding, detail

    def _judge_runs(self):
        """The first run plans, and the second replays."""
        for run in ("first run", "replay"):
            try:
                finding, detail = self._judge_answer(self.ask_smalti())
            except UnsupportedError as error:
                return Finding.UNSUPPORTED, str(error)
            except Error as error:
                if isinstance(self.expected, Exception):
                    return Finding.BOTH_FAILED, str(error)
                return Finding.DIFFERED, f"{run}: DuckDB answers, but Smalti raises: {error}"
            except Exception:
                return Finding.DIFFERED, f"{run}: {traceback.format_exc(-4, chain=False)}"
            if finding is Finding.DIFFERED:
                return finding, f"{run}: {detail}"
        return finding, detail

    def _judge_answer(self, answer):
        expected = self.expected
        answer.validate(full=True)
        if isinstance(expected, Exception):
            return Finding.DIFFERED, f"Smalti answers, but DuckDB raises: {str(expected).splitlines()[0]}"
        for ours, theirs, values in zip(answer.schema, expected.schema, expected.columns, strict=True):
            # DuckDB gives a call that it can tell is always NULL whatever type comes to hand.
            typed = values.null_count < len(values)
            if ours.name != theirs.name or (typed and not _same_type(ours.type, theirs.type)):
                return (
                    Finding.DIFFERED,
                    f"{ours.name}: {ours.type}, but DuckDB has {theirs.name}: {theirs.type}",
                )
        # Without an order, the rows that DuckDB gave are all there is to know.
        self.pair.duckdb.register("expected", expected)
        sql, parameters = (
            (self.query.sql, self.query.parameters) if self.query.ordered else ("FROM expected", None)
        )
        verdict = compare(self.pair.duckdb, sql, answer, parameters, expected=expected)
        findings = {Outcome.SAME: Finding.AGREED, Outcome.EMPTY: Finding.EMPTY}
        return findings.get(verdict.outcome, Finding.DIFFERED), verdict.difference


def _is_telling(expected, may_be_empty):
    """An error in a value is not: whether a row that overflows is reached at all depends on the plan."""
    if isinstance(expected, Exception):
        if "TIME ZONE" in str(expected) and "TIMESTAMP_NS" in str(expected):
            return False  # Smalti accepts these together, as docs/sql.md says
        return isinstance(expected, duckdb.BinderException | duckdb.ParserException)
    if expected.num_rows > _MOST_RESULT_ROWS:
        return False
    return may_be_empty or any(column.null_count < len(column) for column in expected.columns)


def _same_type(ours, theirs):
    if pa.types.is_timestamp(theirs) and theirs.unit in ("s", "ms"):
        theirs = pa.timestamp("us", theirs.tz)
    return ours == theirs
