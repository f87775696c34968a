"""The way from the last pipeline to Arrow: written by the host or by the devices, in order, and for keeps."""

import gc
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from support import Pair, setups

import smalti
from smalti.engine.runtime import arrow
from smalti.operators.prefix_sum import prefix_sum, prefix_sum_words

ROWS = 5000


def tables():
    random = np.random.default_rng(8)

    def some(values, type=None):
        return pa.array(values, type, mask=random.integers(0, 4, ROWS) == 0)

    integers = {
        f"n_{name}": some(random.integers(np.iinfo(name).min, np.iinfo(name).max, ROWS, name))
        for name in ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")
    }
    numbers = random.integers(-(10**6), 10**6, ROWS)
    columns = {
        "id": np.arange(ROWS, dtype=np.int32),
        "share": random.integers(0, 100, ROWS),
        "flag": some(random.integers(0, 2, ROWS, bool)),
        "single": some(random.normal(size=ROWS).astype(np.float32)),
        "double": random.normal(size=ROWS),
        "day": some(numbers.astype(np.int32) // 100, pa.date32()),
        "price": some([Decimal(int(n)).scaleb(-2) for n in numbers], pa.decimal128(12, 2)),
        "huge": some([Decimal(int(n) * 10**20 + 1) for n in numbers], pa.decimal128(38, 0)),
        "word": some([f"é{n}abcdefghijklmnopqrstuvwxyz0123456789"[: n % 45] for n in numbers]),
    }
    return {"t": pa.table(columns | integers)}


@pytest.fixture(scope="module", params=["one", "several", "little memory"])
def pair(request, device):
    options = {
        "one": {"device": device},
        "several": setups(device)["auto"],
        "little memory": setups(device)["devices and passes"],
    }
    return Pair(tables=tables(), **options[request.param])


@pytest.mark.parametrize(
    "ending",
    ["", "where share < 70", "where share < 3", "where id < 0", "order by double", "order by double limit 9"],
)
def test_every_type_arrives_as_in_duckdb(pair, ending):
    query = f"select * from t {ending}"
    assert pair.check(query).equals(pair.duckdb.sql(query).to_arrow_table())


@pytest.mark.parametrize("ending", ["where share < 71", "order by id desc"])
def test_columns_written_by_kernels_of_their_own(monkeypatch, ending):
    monkeypatch.setattr(arrow, "_APART_ROWS", 0)
    test_every_type_arrives_as_in_duckdb(Pair("cpu", tables()), ending)


def test_a_filter_that_keeps_many_rows_needs_no_sort(device):
    plan = Pair(device, tables()).session.explain("select id from t where share < 70")
    assert "in place" in plan and "sort" not in plan


@pytest.mark.parametrize("first", [0, ROWS - 5])
def test_all_rows_get_the_type_that_any_needs(pair, first):
    """Only the last rows, and so only one device's, outgrow 32 bits."""
    answer = pair.session.sql(f"select id * 429600 from t where id >= {first}").to_arrow().column(0)
    assert answer.type == pa.int64() and answer.to_pylist() == [n * 429600 for n in range(first, ROWS)]


def test_much_text_gets_wide_offsets(pair, monkeypatch):
    monkeypatch.setattr(arrow, "_STRING_BYTES", 1000)
    assert pair.check("select word as much from t").column(0).type == pa.large_string()


def test_a_kept_batch_follows_its_input():
    """As when a replay breaks ties another way, and so has other NULLs and longer texts."""
    domain = Pair("cpu", {"t": pa.table({"w": ["a", "b" * 99]})}).session.table("t").column("w").domain
    codes, valid = np.zeros(2, np.int8), np.ones(2, np.uint8)
    source = arrow.Source("w", domain.type, domain, codes, valid, arrow.dictionary_arrays(domain))
    write = arrow.HostWriter(2, [source], None)
    batches = [write()]
    valid[0] = 0
    batches.append(write())
    codes[1] = 1
    batches.append(write())
    assert [each["w"].to_pylist() for each in batches] == [["a", "a"], [None, "a"], [None, "b" * 99]]
    assert [each["w"].null_count for each in batches] == [0, 1, 1]


@pytest.mark.parametrize("rows", [10, ROWS])
def test_a_result_outlasts_later_queries_and_its_connection(device, rows):
    source = tables()["t"].select(["id", "word"])
    with smalti.connect(devices=device) as database:
        database.load("t", source)
        query = f"select id + ?, word from t where id < {rows}"
        columns = [database.sql(query, [step % 3]).to_arrow().column(0)[1:] for step in range(40)]
    gc.collect()
    for step, column in enumerate(columns):
        assert column.to_pylist() == list(range(1 + step % 3, rows + step % 3))


def test_result_memory_is_reused_and_bounded(device):
    session = Pair(device, tables()).session
    pool = session.devices[0].results

    def address(result):
        return result.to_arrow().column(0).chunk(0).buffers()[1].address

    assert len({address(session.sql("select id from t")) for _ in range(3)}) == 1
    pool.limit = 3 * pool.reserved_bytes
    held = [session.sql("select id from t") for _ in range(8)]
    assert len(set(map(address, held))) == 8 and pool.reserved_bytes <= pool.limit
    session.close()
    assert not pool.reserved_bytes


@pytest.mark.parametrize("length", [1, 63, 64, 65, 4096, 4097, 300_001])
def test_prefix_sum(target, length):
    counts = np.random.default_rng(length).integers(0, 2**33, prefix_sum_words(length))
    words = target.xp.array(counts)
    for launch in prefix_sum(target, words, length):
        launch()
    assert words[:length].tolist() == (counts[:length].cumsum() - counts[:length]).tolist()
