"""Stable partition into any number of buckets: one digit pass for up to 256, and one more for each factor."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from smalti.operators.arrays import stray_bucket
from smalti.operators.block.search import search
from smalti.operators.grid.digit_pass import DIGIT_BITS, CodeOf, DigitPasses, Order, PassShape, table_sizes
from smalti.operators.grid.launch import GridKernel, Workspace, ceil_divide, size_of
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
    xp, lead, rows = target.xp, columns[0], len(columns[0])
    id_bits = max(1, (buckets - 1).bit_length())
    pass_count = ceil_divide(id_bits, DIGIT_BITS)
    shape = PassShape(
        code_of,
        lead.dtype.type,
        (size_of(columns[1]), size_of(columns[2])),
        ceil_divide(id_bits, pass_count),
        writes_lead=keeps_lead or pass_count > 1,
        checks_codes=True,
    )
    written = [lead if shape.writes_lead else None, *columns[1:]]
    results = [None if column is None else xp.empty(rows, column.dtype) for column in written]
    offsets = xp.empty(buckets + 1, np.int64)
    spare_sizes = [rows * size_of(column) * (pass_count > 1) for column in written]
    workspace = Workspace(target, [*table_sizes(target, shape, rows), 8 * pass_count, *spare_sizes])
    stray_marks, *spare = workspace.addresses[3:]
    workspace.clear(stray_marks, 8 * pass_count)

    passes, sources, final = DigitPasses(target, shape, workspace), _addresses(columns), _addresses(results)
    for index in range(pass_count):
        outputs = final if (pass_count - index) % 2 else spare
        check = buckets, stray_marks + 8 * index  # only the first pass sees rows where the caller had them
        wanted_offsets = offsets.data.ptr, buckets + 1 if pass_count == 1 else 0
        passes.run(sources, outputs, rows, index * shape.bits, check, wanted_offsets)
        sources = outputs
    if pass_count > 1:
        kernel = offsets_kernel(code_of, shape.lead_type)
        kernel.launch_threads(target, buckets + 1, final[0], rows, offsets.data.ptr, buckets)
    if rows_from_stray := int(workspace.read(stray_marks, 1, np.int64)[0]):
        raise stray_bucket(rows - rows_from_stray, buckets)
    return results, offsets


def _addresses(columns: list[Any]) -> list[int]:
    return [0 if column is None else column.data.ptr for column in columns]
