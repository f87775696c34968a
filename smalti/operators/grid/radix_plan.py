"""Looks at the keys to choose the digits that a radix sort needs."""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from smalti.operators.block.reorder import held_by_block, load_items
from smalti.operators.grid.digit_kernels import DIGIT_BITS, CodeOf
from smalti.operators.grid.key_order import code_function_for
from smalti.operators.grid.launch import UNSIGNED, GridKernel, Workspace, ceil_divide
from smalti.operators.grid.radix_finish import LONGEST_PLANNED_RUN, MOST_PLANNED_TIES
from smalti.operators.targets import Array
from smalti.operators.targets.block_intrinsics import block_index, registers, thread_index
from smalti.operators.targets.cuda import CudaTarget
from smalti.operators.targets.intrinsics import (
    across_lanes,
    advance,
    atomic_max,
    atomic_or,
    multiply_high,
    pointer_to,
)

_THREADS, _ITEMS = 256, 16
_TILE_ROWS = _THREADS * _ITEMS
_MOST_BLOCKS = 1024
_MOST_SAMPLES = 8192
# A survey: the bits in which codes differ, the greatest code, the least one inverted, then sampled codes.
_VARYING, _GREATEST, _INVERTED_LEAST, _SAMPLES = range(4)
SURVEY_BYTES = 8 * (_SAMPLES + _MOST_SAMPLES)
# From here on, reading every key costs more than waiting for a sample that may make it needless.
_SAMPLE_FIRST_BYTES = 2**27
# Finishing in shared memory costs more than one pass, and less than two.
_LEAST_PASSES_SAVED = 2


class Plan(NamedTuple):
    base: int  # subtracted from every code
    shifts: list[int]  # of every digit that can differ, lowest first
    top_digits: int = 0  # if not zero, sort by only this many, and finish in shared memory
    run: float = 0  # how many keys a key is expected to share those digits with

    @property
    def passes(self) -> int:
        return self.top_digits or len(self.shifts)


def _either(left: int, right: int) -> int:
    return left | right


def _greater(left: int, right: int) -> int:
    return left if np.uint64(left) > np.uint64(right) else right


def _random_row(index: int, rows: int) -> Any:
    mixed = np.uint64(np.uint64(index + 1) * np.uint64(0x9E3779B97F4A7C15))
    return np.int64(multiply_high((mixed ^ mixed >> 29) * np.uint64(0xBF58476D1CE4E5B9), rows))


@cache
def survey_kernel(code_of: CodeOf, key_size: int) -> GridKernel:
    key_type = UNSIGNED[key_size]

    def survey_keys(
        worker: int, keys_in: int, rows: int, flip: int, samples: int, block_rows: int, survey_out: int
    ) -> None:
        keys, survey, order = pointer_to(keys_in, key_type), pointer_to(survey_out, np.uint64), (flip, 0)
        index = block_index() * _THREADS + thread_index()
        if index < samples:
            survey[_SAMPLES + index] = code_of(keys[_random_row(index, rows)], order)

        first, held = key_type(code_of(keys[0], order)), registers(_ITEMS, key_type)
        varying, least, greatest = key_type(0), first, first
        start = block_index() * block_rows
        end = min(start + block_rows, rows)
        while start < end:
            holding = held_by_block(_THREADS, _ITEMS, min(end - start, _TILE_ROWS), False)
            load_items(advance(keys, start), holding, held)
            for item in range(_ITEMS):
                code = key_type(code_of(held[item], order))
                varying = key_type(varying | code ^ first)
                least, greatest = min(least, code), max(greatest, code)
            start += _TILE_ROWS

        found: Any = np.int64(varying), np.int64(greatest), ~np.int64(least)
        warp_varying, is_leader = across_lanes(_either, found[0])
        warp_greatest = across_lanes(_greater, found[1])[0]
        warp_inverted_least = across_lanes(_greater, found[2])[0]
        if is_leader:
            atomic_or(survey, _VARYING, warp_varying)
            atomic_max(survey, _GREATEST, warp_greatest)
            atomic_max(survey, _INVERTED_LEAST, warp_inverted_least)

    return GridKernel(survey_keys, _THREADS, 4)


def make_plan(
    target: CudaTarget, workspace: Workspace, survey_at: int, keys: Array, flip: int, can_finish: bool
) -> Plan:
    rows, key_size = len(keys), keys.itemsize
    sample_count = min(max(math.isqrt(rows) // 3, _THREADS), _MOST_SAMPLES)

    def survey(block_rows: int) -> np.ndarray:
        blocks = max(ceil_divide(sample_count, _THREADS), ceil_divide(rows, block_rows) if block_rows else 0)
        workspace.clear(survey_at, 8 * _SAMPLES)
        kernel = survey_kernel(code_function_for(keys.dtype), key_size)
        kernel.launch(target, blocks, keys.data.ptr, rows, flip, sample_count, block_rows, survey_at)
        return workspace.read(survey_at, _SAMPLES + sample_count, np.uint64)

    if rows * key_size >= _SAMPLE_FIRST_BYTES:
        sample = survey(0)[_SAMPLES:]
        varying = int(np.bitwise_or.reduce(sample ^ sample[0]))
        if len(choose_digits(varying, int(sample.min()), int(sample.max())).shifts) == key_size:
            every_digit = Plan(0, list(range(0, 8 * key_size, DIGIT_BITS)))
            return choose_top_digits(every_digit, sample, rows) if can_finish else every_digit
    found = survey(ceil_divide(rows, _MOST_BLOCKS * _TILE_ROWS) * _TILE_ROWS)
    plan = choose_digits(int(found[_VARYING]), int(~found[_INVERTED_LEAST]), int(found[_GREATEST]))
    return choose_top_digits(plan, found[_SAMPLES:], rows) if can_finish else plan


def _covering_shifts(varying: int) -> list[int]:
    """The fewest digits that cover some bits. The top ones are full, and the lowest may overlap the next."""
    shifts: list[int] = []
    while varying:
        shifts.insert(0, max(varying.bit_length() - DIGIT_BITS, 0))
        varying &= (1 << shifts[0]) - 1
    return shifts


def choose_digits(varying: int, least: int, greatest: int) -> Plan:
    """Keys near each other can differ in every bit, as -1 and 0 do, until the least is subtracted."""
    as_they_are = _covering_shifts(varying)
    above_least = _covering_shifts(((1 << (greatest - least).bit_length()) - 1) & -(varying & -varying))
    return Plan(least, above_least) if len(above_least) <= len(as_they_are) else Plan(0, as_they_are)


def choose_top_digits(plan: Plan, sample: np.ndarray, rows: int) -> Plan:
    """Use the fewest top digits that leave runs short enough to finish in shared memory, if that pays."""
    fewest = max(1, ceil_divide((rows // LONGEST_PLANNED_RUN).bit_length(), DIGIT_BITS))
    candidates = range(fewest, len(plan.shifts) - _LEAST_PASSES_SAVED + 1)
    if not candidates:
        return plan
    codes = _without_rare_favourites(np.sort(sample - np.uint64(plan.base)))
    if _expected_run(codes, rows) > MOST_PLANNED_TIES:
        return plan
    for top_digits in candidates:
        shift = plan.shifts[-top_digits]
        if plan.shifts[-top_digits - 1] + DIGIT_BITS < shift:
            continue  # the bits that would spread a run over its bins are constant
        run = _expected_run(codes >> np.uint64(shift), rows)
        if run <= LONGEST_PLANNED_RUN:
            return plan._replace(top_digits=top_digits, run=run)
    return plan


def _without_rare_favourites(codes: np.ndarray) -> np.ndarray:
    """Keys that repeat very often, as NULL might, are sorted apart. While they are few, plan for the rest."""
    favourites = codes[3:][codes[3:] == codes[:-3]]
    if not 0 < len(favourites) <= len(codes) // 8:
        return codes
    others = codes[~np.isin(codes, favourites)]
    return others if len(codes) - len(others) <= len(codes) // 8 else codes


def _expected_run(prefixes: np.ndarray, rows: int) -> float:
    """Two keys share a prefix as often as two of the sorted sample do."""
    repeats = prefixes[1:][prefixes[1:] == prefixes[:-1]]
    pairs = int((np.arange(1, len(repeats) + 1) - repeats.searchsorted(repeats)).sum())
    return rows * 2 * pairs / len(prefixes) ** 2
