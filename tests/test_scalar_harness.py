"""Runs expressions over Arrow columns through one kernel, and compares the results with DuckDB's."""

import math

import duckdb
import numpy as np
import pyarrow as pa
import pytest

from smalti.engine.codegen.scalar import Lowering, NeedsHost, evaluate_on_host, fold
from smalti.engine.codegen.scalar.held import array_of, held_values
from smalti.engine.codegen.value import ALWAYS, Value
from smalti.engine.codegen.writer import HostArray, KernelWriter
from smalti.engine.plan.expressions import Call, Column, Literal, substitute
from smalti.engine.storage.dictionary import Dictionary
from smalti.engine.storage.domain import Domain
from smalti.engine.types import BIGINT, DOUBLE, TEXT, Kind
from smalti.errors import QueryError
from smalti.operators.scalar.wide import split_words
from smalti.operators.targets.base import signature_of
from smalti.operators.targets.intrinsics import my_rows, reinterpret


def call(op, type, *arguments):
    """Python values among the arguments become literals."""
    types = {int: BIGINT, float: DOUBLE, str: TEXT}
    wrapped = (Literal(a, types[a.__class__]) if a.__class__ in types else a for a in arguments)
    return Call(op, tuple(wrapped), type)


class Rows:
    """Columns of held values, with tight domains."""

    def __init__(self, target):
        self.target = target
        self.values = {}
        self.dictionaries = {}
        self.host_calls = []

    def add(self, name, type, values, ordered=False):
        column = Column(name, type)
        self.values[column] = values
        if type.kind is Kind.TEXT:
            dictionary = Dictionary(pa.array([value or "" for value in values], pa.large_string()))
            self.dictionaries[column] = dictionary.ranked if ordered else (dictionary, range(len(values)))
        return column

    def __len__(self):
        return len(next(iter(self.values.values())))

    def _read(self, writer, column):
        def load(hint, values, dtype):
            return writer.let(hint, f"{writer.table(f'{hint}_column', np.array(values, dtype))}[row]")

        values = self.values[column]
        dictionary, codes = self.dictionaries.get(column, (None, values))
        filler = next((code for code in codes if code is not None), 0)
        codes = [filler if code is None else code for code in codes]
        valid = load("valid", [v is not None for v in values], np.int64) if None in values else ALWAYS
        if column.type.kind is Kind.FLOAT:
            return Value(load(column.name, codes, np.float64), Domain(column.type)).when(valid)
        domain = Domain(column.type, int(min(codes)), int(max(codes)), dictionary=dictionary)
        if not domain.wide:
            return Value(load(column.name, codes, np.int64), domain).when(valid)
        words = [load("word", part, np.int64) for part in zip(*map(split_words, codes), strict=True)]
        return Value(writer.let(column.name, ", ".join(words)), domain).when(valid)

    def compile(self, expressions, computed=None):
        """The program, and the domain of each result."""
        writer = KernelWriter()
        writer.enter(f"for row in {writer.call(my_rows, 'worker', writer.argument('rows', len(self)))}")
        out = writer.argument("out", self.target.xp.zeros((len(self), len(expressions), 3), np.int64))
        lowering = Lowering(writer, lambda column: self._read(writer, column), computed)
        values = [lowering.value(expression) for expression in expressions]
        for number, value in enumerate(values):
            assert value.domain.nullable == (value.valid != ALWAYS)
            store = _store_float if value.domain.floating else _store_wide if value.domain.wide else _store
            writer.do(writer.call(store, out, f"row * {len(values)} + {number}", value.code, value.valid))
        return writer.render("expressions", [writer.section]), [value.domain for value in values]

    def evaluate(self, expressions, computed=None):
        """A list of held values for each expression."""
        computed = {} if computed is None else computed
        while True:
            try:
                program, domains = self.compile(expressions, computed)
                break
            except NeedsHost as need:
                computed[need.call] = self._compute(need.call, computed)
        xp = self.target.xp
        arguments = {
            n: xp.asarray(a.array) if isinstance(a, HostArray) else a for n, a in program.arguments.items()
        }
        if program.failures:
            arguments["failure"] = xp.zeros(1, np.int64)
        self.target.launch(program.kernel, list(arguments.values()), len(self))
        self.launched = program.kernel.function, list(arguments.values())
        results = [_decode(arguments["out"][:, n].tolist(), domain) for n, domain in enumerate(domains)]
        if program.failures and (failure := int(arguments["failure"][0])):
            raise QueryError(program.failures[failure - 1])
        return results

    def _compute(self, needed, computed):
        def argument(expression):
            if isinstance(expression, Literal):
                return array_of([expression.value], expression.type)[0]
            values = self.values.get(computed.get(expression, expression))
            return array_of(values or self.evaluate([expression], computed)[0], expression.type)

        self.host_calls.append(needed)
        return self.add(
            "computed", needed.type, held_values(evaluate_on_host(needed, [*map(argument, needed.arguments)]))
        )

    def reference(self, selections):
        """DuckDB's held values for each piece of SQL."""
        table = pa.table(
            {
                column.name: array_of(values, column.type)
                for column, values in self.values.items()
                if column.name != "computed"
            }
        )
        with duckdb.connect(config={"threads": 1}) as connection:
            connection.register("t", table)
            result = connection.sql(f"select {', '.join(selections)} from t").to_arrow_table()
        return [held_values(column.combine_chunks()) for column in result.columns]

    def check(self, cases, tolerance=0.0):
        """`cases` maps SQL to the same expression."""
        results = self.evaluate(list(cases.values()))
        for sql, got, expected in zip(cases, results, self.reference(cases), strict=True):
            for row, (ours, theirs) in enumerate(zip(got, expected, strict=True)):
                assert same(ours, theirs, tolerance), (
                    sql,
                    ours,
                    theirs,
                    {c.name: v[row] for c, v in self.values.items()},
                )

    def check_folding(self, expressions, rows, tolerance=0.0):
        """With a row's values as literals, each expression must fold to what the kernel gave."""
        for expression, results in zip(expressions, self.evaluate(expressions), strict=True):
            for row in rows:
                literals = {
                    column: Literal(values[row], column.type) for column, values in self.values.items()
                }
                folded = fold(substitute(expression, literals))
                assert folded and same(folded.value, results[row], tolerance), (
                    expression,
                    row,
                    folded,
                    results[row],
                )

    def check_compiles_for_cuda(self):
        """The last kernel must compile for a GPU, present or not."""
        compiler = pytest.importorskip("smalti.operators.targets.cuda_compiler")
        function, arguments = self.launched
        return compiler.compile_ptx(function, signature_of(arguments), (9, 0))


def same(a, b, tolerance=0.0):
    if isinstance(a, float) and isinstance(b, float):
        return (math.isnan(a) and math.isnan(b)) or math.isclose(a, b, rel_tol=tolerance)
    return a == b


def _store(out, place, code, valid):
    out[3 * place], out[3 * place + 2] = code, valid


def _store_float(out, place, code, valid):
    _store(out, place, reinterpret(code, np.int64), valid)


def _store_wide(out, place, code, valid):
    _store(out, place, code[0], valid)
    out[3 * place + 1] = code[1]


def _decode(rows, domain):
    if domain.floating:
        return [float(np.int64(bits).view(np.float64)) if valid else None for bits, _, valid in rows]
    codes = [(high << 64) + low % 2**64 if domain.wide else low for low, high, _ in rows]
    assert domain.low <= min(codes) and max(codes) <= domain.high, "codes must stay within the domain"
    if domain.dictionary is not None:
        codes = domain.dictionary.texts.take(codes).to_pylist()
    return [code if valid else None for code, (_, _, valid) in zip(codes, rows, strict=True)]
