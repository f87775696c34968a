"""Stable partition into any number of buckets: one digit pass for up to 256, and one more for each factor."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from smalti.operators.block.search import search
from smalti.operators.functions import RowWithoutResult
from smalti.operators.grid.digit_kernels import DIGIT_BITS, CodeOf, Order, PassKind
from smalti.operators.grid.digit_pass import DigitPasses, table_sizes
from smalti.operators.grid.launch import GridKernel, Workspace, ceil_divide, empty_like, size_of
from smalti.operators.targets import Array
from smalti.operators.targets.block_intrinsics import block_index, thread_index
from smalti.operators.targets.cuda import CudaTarget
from smalti.operators.targets.intrinsics import Pointer, pointer_to

_THREADS = 256


def _given_id(bucket_id: int, order: Order) -> Any:
    return np.uint64(np.int64(bucket_id))


@lru_cache(256)
def computed_id(bucket_of: Callable[[Any], int]) -> CodeOf:
    def code_of(key: Any, order: Order) -> Any:
        return np.uint64(bucket_of(key))

    return code_of


@lru_cache(256)
def offsets_kernel(code_of: CodeOf, lead_type: Any) -> GridKernel:
    def lies_before(row: int, state: tuple[Pointer, int]) -> bool:
        return code_of(state[0][row], (0, 0)) < np.uint64(state[1])

    def find_offset(worker: int, leads: int, rows: int, offsets: int, buckets: int) -> None:
        bucket = block_index() * _THREADS + thread_index()
        if bucket <= buckets:
            state = pointer_to(leads, lead_type), bucket
            pointer_to(offsets, np.int64)[bucket] = search(0, rows, lies_before, state)

    return GridKernel(find_offset, _THREADS)


def split(
    target: CudaTarget, keys: Array, bucket_ids: Array, buckets: int, values: Array | None
) -> tuple[Array, Array | None, Array]:
    columns, offsets = _partition(target, _given_id, [bucket_ids, keys, values], buckets, keeps_lead=False)
    return columns[1], columns[2], offsets


def multisplit(
    target: CudaTarget, keys: Array, bucket_of: Callable[[Any], int], buckets: int, values: Array | None
) -> tuple[Array, Array | None, Array]:
    columns, offsets = _partition(
        target, computed_id(bucket_of), [keys, values, None], buckets, keeps_lead=True
    )
    return columns[0], columns[1], offsets


def _partition(
    target: CudaTarget, code_of: CodeOf, columns: list[Any], buckets: int, keeps_lead: bool
) -> tuple[list[Any], Array]:
    lead, rows = columns[0], len(columns[0])
    id_bits = max(1, (buckets - 1).bit_length())
    pass_count = ceil_divide(id_bits, DIGIT_BITS)
    bits, is_single = ceil_divide(id_bits, pass_count), pass_count == 1
    carried_sizes, writes_lead = (size_of(columns[1]), size_of(columns[2])), keeps_lead or not is_single
    kind = PassKind(code_of, lead.dtype.type, carried_sizes, bits, writes_lead, checks_codes=True)
    spare_sizes = [] if is_single else [rows * size_of(column) for column in columns]
    workspace = Workspace(target, table_sizes(target, kind, rows) + spare_sizes)
    passes, sources = DigitPasses(target, kind, workspace), _addresses(columns)

    passes.count(sources[0], rows, 0, buckets)  # the GPU counts while the results are allocated
    results = [empty_like(target, column) for column in (lead if writes_lead else None, *columns[1:])]
    offsets = target.xp.empty(buckets + 1, np.int64)
    written, unused = _addresses(results), workspace.addresses[3:]
    if pass_count % 2 == 0:
        written, unused = unused, written
    passes.scatter(sources, written, (offsets.data.ptr, buckets + 1 if is_single else 0))
    if (stray := passes.first_stray_row()) is not None:
        raise RowWithoutResult(stray)

    for index in range(1, pass_count):
        passes.count(written[0], rows, index * bits, buckets)
        passes.scatter(written, unused)
        written, unused = unused, written
    if not is_single:
        kernel = offsets_kernel(code_of, kind.lead_type)
        kernel.launch_threads(target, buckets + 1, written[0], rows, offsets.data.ptr, buckets)
    return results, offsets


def _addresses(columns: list[Any]) -> list[int]:
    return [0 if column is None else column.data.ptr for column in columns]
