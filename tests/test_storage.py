"""Packing: every width, every Arrow layout, and row counts past 32 bits."""

from decimal import Decimal
from random import Random

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from smalti.engine.session import Session
from smalti.engine.storage.dictionary import Dictionary
from smalti.engine.storage.source import ArrowSource, Source
from smalti.engine.storage.table import Table
from smalti.operators.block.pack import unpack_rows
from smalti.operators.targets.cpu import cpu_target


def packed(values, segment_rows=1024):
    return Table("t", ArrowSource(pa.table({"x": values})), segment_rows).column("x")


def codes_of(column):
    codes = np.zeros(column.rows, np.int64)
    for plane in reversed(column.planes):
        part = np.empty(column.rows, np.int64)
        cpu_target().launch(unpack_rows, [column.rows, plane.words, plane.width, part], column.rows)
        codes = codes << 32 | part
    return codes


@settings(max_examples=120, deadline=None, derandomize=True, database=None)
@given(st.integers(1, 61), st.sampled_from([2, 31, 33, 1023, 1025, 5000]), st.integers(-(2**61), 2**61))
def test_any_width_comes_back(width, rows, least):
    offsets = np.random.default_rng(width).integers(0, 2**width, rows)
    offsets[:2] = 0, 2**width - 1
    column = packed(offsets + least)
    assert sum(plane.width for plane in column.planes) == width
    np.testing.assert_array_equal(codes_of(column), offsets)
    bounds = [(part.min(), part.max()) for part in np.split(offsets, range(1024, rows, 1024))]
    np.testing.assert_array_equal(column.segment_bounds, bounds)


def test_a_dictionary_is_used_where_it_is_narrower():
    days = np.array([19920101 + year * 10000 + day for year in range(7) for day in range(28)] * 40)
    column = packed(days)
    assert [plane.width for plane in column.planes] == [8]
    np.testing.assert_array_equal(column.coding.listed[codes_of(column)], days)


@pytest.mark.parametrize("layout", [pa.string(), pa.large_string(), pa.string_view(), "dictionary"])
def test_text_codes_are_in_text_order(layout):
    texts = ["pear", None, "", "Zebra", "ápple", "pear"]
    array = pa.array(texts).dictionary_encode() if layout == "dictionary" else pa.array(texts, layout)
    column = packed(pa.chunked_array([array[:2], array[2:]]))
    assert column.domain.dictionary.texts.to_pylist() == ["", "Zebra", "pear", "ápple"]
    assert codes_of(column).tolist() == [2, 4, 0, 1, 3, 2]


@pytest.mark.parametrize("prefix", ["", "\0" * 7, "https://example.org/é" * 5])
@pytest.mark.parametrize("parts", [["", "\0", "a", "\x7f", "é", "\U0010ffff"], ["", "\0"], ["abcdefg"], [""]])
def test_many_texts_are_ranked_exactly(monkeypatch, prefix, parts):
    monkeypatch.setattr("smalti.engine.storage.dictionary.FEW_TEXTS", 1)
    monkeypatch.setattr("smalti.engine.storage.text_sort.TASK_ROWS", 300)
    monkeypatch.setattr("smalti.operators.threads._PART_ROWS", 700)
    random = Random(0)
    texts = [prefix + "".join(random.choices(parts, k=random.randrange(18))) for _ in range(3000)]
    ordered, ranks = Dictionary(pa.array(["left out", *texts])[1:]).ranked
    assert ordered.texts.to_pylist() == sorted(set(texts))
    assert ordered.texts.take(ranks).to_pylist() == texts


@pytest.mark.parametrize(
    ("values", "unique"),
    [
        (range(50_000), True),
        (np.random.default_rng(0).permutation(50_000), True),
        ([*range(50_000), 7], False),
        ([1, None], False),
        ([Decimal("1.5"), Decimal("1.50")], False),
    ],
)
def test_uniqueness_is_proved_and_never_guessed(values, unique):
    assert packed(pa.array(values)).unique is unique


class _Repeating(Source):
    """Zeros, with a one in every 2**20 rows, and three more rows of ones at the end."""

    def __init__(self, pieces):
        self.schema = pa.schema({"x": pa.int8()})
        self.piece_rows = [2**20] * pieces + [3]
        self._piece = pa.array((np.arange(2**20) == 12345).astype(np.int8))

    def read(self, column, piece):
        return self._piece if self.piece_rows[piece] > 3 else pa.array([1, 1, 1], pa.int8())


def test_more_rows_than_32_bits_count(device):
    pieces = 2**12 + 1
    session = Session(device)
    session.add_tables({"t": _Repeating(pieces)})
    assert session.sql("select count(*) from t where x = 0").to_arrow()[0][0].as_py() == pieces * (2**20 - 1)
    assert session.sql("select x from t where x = 1").to_arrow().num_rows == pieces + 3
    session.close()
