import numpy as np
import pytest

import smalti
from smalti.operators import host_sort, sort, sort_scratch_bytes
from smalti.operators.grid.radix_plan import Plan, choose_digits, choose_top_digits

SIZES = [0, 1, 2, 31, 1023, 1025, 4096, 4097, 8193, 70_001]


@pytest.fixture(params=["radix", "bitonic"])
def algorithm(request, device):
    if device == "cpu" and request.param == "bitonic":
        pytest.skip("NumPy sorts for both on the CPU")
    return request.param


def host(array):
    return array.get() if hasattr(array, "get") else array


def random_bits(rows, dtype):
    return np.frombuffer(np.random.default_rng(rows).bytes(rows * np.dtype(dtype).itemsize), dtype).copy()


def stable_order(keys, descending):
    if descending:
        keys = -keys if keys.dtype.kind == "f" else ~keys
    return np.argsort(keys, kind="stable")


def check(target, keys, value_type=None, descending=False, **options):
    order, given = stable_order(keys, descending), target.xp.asarray(keys.copy())
    if value_type is None:
        result = sort(given, descending=descending, **options)
    else:
        values = np.arange(len(keys)).astype(value_type)
        result, moved = sort(given, target.xp.asarray(values), descending=descending, **options)
        np.testing.assert_array_equal(host(moved), values[order], strict=True)
    assert type(result) is type(given) and result.dtype == keys.dtype
    bits = f"u{keys.itemsize}"  # to tell the zeros apart, and the NaNs
    np.testing.assert_array_equal(host(result).view(bits), keys[order].view(bits))
    np.testing.assert_array_equal(host(given).view(bits), keys.view(bits))


@pytest.mark.parametrize(("dtype", "value_type"), [(np.uint32, None), (np.int64, np.int32)])
def test_awkward_sizes(target, algorithm, dtype, value_type):
    for rows in [*SIZES, 2_000_003]:
        check(target, random_bits(rows, dtype), value_type, algorithm=algorithm)


@pytest.mark.parametrize(
    ("dtypes", "value_type"),
    [("i1 u1 bool", np.int64), ("i2 u2", None), ("i4 u4", None), ("i8 u8", np.float32)],
)
def test_integer_types(target, algorithm, dtypes, value_type):
    for dtype in dtypes.split():
        keys = random_bits(20_000, dtype) if dtype != "bool" else random_bits(20_000, "i1") > 0
        if dtype != "bool":
            keys[::1000], keys[1::1000] = np.iinfo(dtype).max, np.iinfo(dtype).min
        for descending in (False, True):
            check(target, keys, value_type, descending, algorithm=algorithm)


@pytest.mark.parametrize(("dtype", "value_type"), [("f2", None), ("f4", None), ("f8", np.int64)])
def test_floats_put_nans_last_and_keep_zeros_in_order(target, algorithm, dtype, value_type):
    keys = random_bits(20_000, dtype)
    keys[::100] = np.resize([0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, -0.0], 200)
    with np.errstate(invalid="ignore"):
        for descending in (False, True):
            check(target, keys, value_type, descending, algorithm=algorithm)
            check(target, keys, value_type, descending)


def test_distributions(target, algorithm):
    keys, rows = random_bits(100_000, np.int64), np.arange(100_000)
    for shaped in [
        np.full(len(keys), -7),
        np.sort(keys),
        np.sort(keys)[::-1],
        keys >> keys % 64,
        keys >> 54,  # a few values around zero
        keys & (2**41 - 1),
        keys & 0x00FF_0000_0FF0_0000,  # constant digits between those that differ
        keys[rows // 8],  # ties within the bins of a window
        keys[rows // 200],  # too many ties to finish in shared memory
        keys[rows // 200] + rows % 200,  # every window has a crowded bin
        np.where(rows % 500, keys, keys[rows % 1500] + (keys & 3)),  # a few have
        np.where(rows % 11, keys, keys >> 20),  # a run longer than a window
    ]:
        for descending in (False, True):
            check(target, shaped, np.int32, descending, algorithm=algorithm)


def test_auto_sorts_strided_keys(target):
    for rows in (5000, 3_000_000):
        keys = random_bits(rows, np.uint32)
        np.testing.assert_array_equal(host(sort(target.xp.asarray(keys)[::-2])), np.sort(keys[::-2]))


def test_auto_on_keys_that_need_every_pass(target):
    keys = random_bits(2**21, np.int64)
    keys >>= keys % 64
    np.testing.assert_array_equal(host(sort(target.xp.asarray(keys), descending=True)), np.sort(keys)[::-1])


def test_scratch_is_reused(target, algorithm):
    keys = random_bits(50_000, np.int64)
    needed = sort_scratch_bytes(target.xp.asarray(keys), target.xp.asarray(keys.astype(np.int32)))
    scratch = target.xp.empty(needed + 1, np.uint8)[1:]
    for rows in (50_000, 9000, 50_000):
        check(target, keys[:rows], np.int32, algorithm=algorithm, scratch=scratch)


def test_bad_arguments(target):
    memory = target.xp.empty(10**6, np.uint8)
    keys = memory[:64].view(np.int64)
    calls = {
        "8 keys, but 3 values": lambda: sort(keys, keys[:3]),
        "keys of type complex64": lambda: sort(keys.view(np.complex64)),
        "values of type object": lambda: sort(np.arange(2), np.array([None, None])),
        "algorithm must be": lambda: sort(keys, algorithm="quick"),
        "must not overlap": lambda: sort(keys, scratch=memory),
        "array of uint8": lambda: sort(keys, scratch=memory[64:].view(np.uint32)),
    }
    if target.xp is not np:
        calls["scratch has 10 bytes"] = lambda: sort(keys, scratch=memory[64:74])
    for message, call in calls.items():
        with pytest.raises(smalti.Error, match=message):
            call()


def test_too_little_memory(target):
    if target.xp is np:
        with pytest.raises(smalti.Error, match="too little memory"):
            sort(np.broadcast_to(np.int64(1), 2**55))
        return
    keys, pool = target.xp.empty(2**20, np.int64), target.xp.cuda.MemoryPool()
    pool.set_limit(2**20)
    with target.xp.cuda.using_allocator(pool.malloc), pytest.raises(smalti.Error, match="too little memory"):
        sort(keys)


def test_digits_that_cannot_differ_are_skipped():
    assert choose_digits(0, 5, 5).shifts == []
    assert choose_digits(2**20 - 1, 0, 2**20 - 1).shifts == [0, 4, 12]
    assert choose_digits(0xFF00_0000_0FF0, 0, 0xFF00_0000_0FF0).shifts == [4, 40]
    assert choose_digits(2**64 - 1, 2**63 - 100, 2**63 + 100) == Plan(2**63 - 100, [0])


def test_top_digits_follow_the_spread_of_the_keys():
    plan, sample = Plan(0, list(range(0, 64, 8))), random_bits(8192, np.uint64)
    assert choose_top_digits(plan, sample, 2**28).top_digits == 2
    assert choose_top_digits(plan, sample >> np.uint64(12), 2**28).top_digits == 4
    assert choose_top_digits(plan, sample >> np.uint64(60), 2**28).top_digits == 0
    assert choose_top_digits(plan, np.where(sample % 20, sample, 0), 2**28).top_digits == 2
    assert choose_top_digits(plan, np.tile(sample[:4096], 2), 2**28).top_digits == 0


@pytest.mark.parametrize("threads", [1, 3, 8])
def test_the_cpu_sorts_keys_that_differ_only_in_their_low_bits(threads, monkeypatch):
    monkeypatch.setattr(host_sort, "core_count", lambda: threads)
    random = np.random.default_rng(1)
    near = random.integers(0, 2**12, 300_000)
    two_clusters = near + random.integers(0, 2, len(near)) * 2**62
    for keys in (np.append(near, [-(2**63), 2**63 - 1]), two_clusters, near.astype(np.int16), near * 1e-300):
        np.testing.assert_array_equal(host_sort.stable_order(keys), np.argsort(keys, kind="stable"))
