import numpy as np
import pytest

import smalti
from smalti.operators import compact, multisplit, split

SIZES = [0, 1, 31, 1023, 1025, 8192, 70_001]
MILLIONS = 2_500_003
THRESHOLD = 10


def host(array):
    return array.get() if hasattr(array, "get") else array


def make_keys(rows, distribution="uniform", dtype=np.uint32):
    keys = np.random.default_rng(rows).integers(0, 2**32, rows, np.uint32)
    shaped = {
        "uniform": lambda: keys,
        "equal": lambda: np.full(rows, 2**31 + 1),
        "sorted": lambda: np.sort(keys),
        "reversed": lambda: np.sort(keys)[::-1],
        "skewed": lambda: keys >> keys % 32,
    }
    return shaped[distribution]().astype(dtype)


def cases(with_millions):
    yield from (make_keys(rows) for rows in SIZES + [MILLIONS] * with_millions)
    yield from (make_keys(40_000, shape) for shape in ("equal", "sorted", "reversed", "skewed"))


def assert_split(result, keys, ids, buckets, values=None):
    order = np.argsort(ids, kind="stable")
    np.testing.assert_array_equal(host(result.keys), keys[order], strict=True)
    if values is None:
        assert result.values is None
    else:
        np.testing.assert_array_equal(host(result.values), values[order], strict=True)
    offsets = np.searchsorted(ids[order].astype(np.int64), np.arange(buckets + 1))
    np.testing.assert_array_equal(host(result.offsets), offsets, strict=True)


def is_odd(key):
    return key & 1


def test_compact_keeps_order_and_leaves_inputs_alone(target):
    for keys in cases(with_millions=True):
        values = np.arange(len(keys), dtype=np.float64)
        given = target.xp.asarray(keys.copy()), target.xp.asarray(values.copy())
        kept_keys, kept_values = compact(given[0], is_odd, given[1])
        assert type(kept_keys) is type(given[0])
        np.testing.assert_array_equal(host(kept_keys), keys[keys & 1 == 1], strict=True)
        np.testing.assert_array_equal(host(kept_values), values[keys & 1 == 1], strict=True)
        np.testing.assert_array_equal(host(given[0]), keys)
        np.testing.assert_array_equal(host(given[1]), values)


def test_compact_follows_a_changed_global(target, monkeypatch):
    keys = np.array([np.nan, 5, 15, -np.inf, 25] * 3000)[::2]
    for threshold in (10, 100):
        monkeypatch.setitem(globals(), "THRESHOLD", threshold)
        kept = compact(target.xp.asarray(np.repeat(keys, 2))[::2], lambda key: key > THRESHOLD)
        np.testing.assert_array_equal(host(kept), keys[keys > threshold], strict=True)


@pytest.mark.parametrize("buckets", [1, 2, 256, 12_289, 65_536, 1_000_000])
def test_split(target, buckets):
    for keys in cases(with_millions=buckets == 12_289):
        ids, values = (keys % buckets).astype(np.int32), np.arange(len(keys))
        given = [target.xp.asarray(column.copy()) for column in (keys, ids, values)]
        assert_split(split(given[0], given[1], buckets, given[2]), keys, ids, buckets, values)
        np.testing.assert_array_equal(host(given[1]), ids)


def test_split_by_booleans(target):
    keys = make_keys(20_000, dtype=np.int16)
    assert_split(split(target.xp.asarray(keys), target.xp.asarray(keys > 0), 2), keys, keys > 0, 2)


@pytest.mark.parametrize(("buckets", "with_values"), [(2, False), (27, True), (1000, False)])
def test_multisplit(target, buckets, with_values):
    def bucket_of(key):
        return (key >> 3) % buckets

    for keys in cases(with_millions=buckets == 27):
        values = np.arange(len(keys), dtype=np.int32) if with_values else None
        given_values = target.xp.asarray(values) if with_values else None
        result = multisplit(target.xp.asarray(keys), bucket_of, buckets, given_values)
        assert_split(result, keys, bucket_of(keys), buckets, values)


@pytest.mark.parametrize("buckets", [256, 65_536])
@pytest.mark.parametrize("stray", [-1, 65_536])
def test_the_first_stray_id_is_reported(target, buckets, stray):
    ids = np.zeros(30_000, np.int32)
    ids[[9_001, 9_513, 29_999]] = stray
    keys, values = target.xp.asarray(make_keys(len(ids))), target.xp.asarray(np.arange(len(ids)))
    with pytest.raises(smalti.Error, match=f"row 9,001: .* out of range .0 to {buckets - 1:,}"):
        split(keys, target.xp.asarray(ids), buckets, values)


def test_a_stray_bucket_from_a_function_is_reported(target):
    with pytest.raises(smalti.Error, match=r"row 2: .* out of range"):
        multisplit(target.xp.asarray(np.array([0, 1, -(2**32)])), fails_for_some, 2)


def calls_itself(key):
    return calls_itself(key - 1) if key else 0


def fails_for_some(key):
    if key == 7:
        raise ValueError("not seven")
    if key < 0:
        return key
    return (1, 0, 1)[key]


@pytest.mark.parametrize("bad_key", [7, 3])
def test_the_first_row_for_which_a_function_raises_is_reported(target, bad_key):
    keys = np.arange(30_000) % 3
    assert len(compact(target.xp.asarray(keys), fails_for_some)) == 20_000
    keys[[12_345, 12_346, 29_999]] = bad_key
    with pytest.raises(smalti.Error, match="row 12,345: keep raised"):
        compact(target.xp.asarray(keys), fails_for_some)
    with pytest.raises(smalti.Error, match=r"row 12,345: bucket_of .* raised"):
        multisplit(target.xp.asarray(keys), fails_for_some, 2)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda key: open(key), "cannot be compiled.*open"),  # noqa: SIM115
        (lambda key: key.missing, "cannot be compiled.*missing"),
        (lambda key: key / 2, "returns float64"),
        (lambda key, other: key, "one key"),
        (calls_itself, "calls itself"),
        (abs, "plain Python function"),
    ],
)
def test_functions_that_cannot_be_compiled(target, function, message):
    with pytest.raises(smalti.Error, match=message):
        multisplit(target.xp.asarray(np.arange(5)), function, 2)


def test_bad_arguments(target):
    keys = target.xp.asarray(np.arange(6))
    calls = {
        "6 keys, but 3 values": lambda: compact(keys, is_odd, keys[:3]),
        "6 keys, but 3 bucket ids": lambda: split(keys, keys[:3], 8),
        "bucket ids of type float64": lambda: split(keys, keys.view(np.float64), 8),
        "keys of type float16": lambda: compact(keys.view(np.float16), is_odd),
        "values of type complex128": lambda: compact(keys[:3], is_odd, keys.view(np.complex128)),
        "one dimension": lambda: multisplit(keys.reshape(2, 3), is_odd, 2),
        "not list": lambda: compact([1, 2], is_odd),
        "buckets must be.*not 0": lambda: split(keys, keys, 0),
        "buckets must be.*not 2.5": lambda: multisplit(keys, is_odd, 2.5),
    }
    if target.xp is not np:
        calls["values are on the CPU"] = lambda: compact(keys, is_odd, np.arange(6))
    for message, call in calls.items():
        with pytest.raises(smalti.Error, match=message):
            call()


def test_a_function_that_belongs_to_no_module():
    assert list(compact(np.arange(5), eval("lambda key: key > 2", {}))) == [3, 4]
