"""Stable radix sort.

It makes a pass for each digit that can differ, lowest first. Where a few top digits already cut the keys
into short runs, it makes passes for only those, and finishes the runs in shared memory.
"""

from collections.abc import Sequence

import numpy as np

from smalti.operators.grid import radix_finish
from smalti.operators.grid.digit_kernels import PassKind
from smalti.operators.grid.digit_pass import DigitPasses, table_sizes
from smalti.operators.grid.key_order import code_function_for, flip_of
from smalti.operators.grid.launch import UNSIGNED, Buffer, Workspace, as_word, buffer_of, ceil_divide, size_of
from smalti.operators.grid.radix_plan import SURVEY_BYTES, Plan, make_plan
from smalti.operators.targets import Array
from smalti.operators.targets.cuda import CudaTarget


def _pass_kind(dtype: np.dtype, value_size: int) -> PassKind:
    return PassKind(code_function_for(dtype), UNSIGNED[dtype.itemsize], (value_size, 0))


def workspace_sizes(target: CudaTarget, rows: int, dtype: np.dtype, value_size: int) -> list[int]:
    window_table = 4 * (ceil_divide(rows, radix_finish.LEAST_WINDOW_STEP) + 1)
    tables = table_sizes(target, _pass_kind(dtype, value_size), rows)
    return [*tables, SURVEY_BYTES, window_table, window_table, rows * dtype.itemsize, rows * value_size]


class RadixSort:
    """Making one surveys the keys and settles the `plan`."""

    def __init__(
        self, target: CudaTarget, keys: Array, values: Array | None, descending: bool, scratch: Array | None
    ) -> None:
        self.target, self.source = target, buffer_of(keys, values)
        self.rows, self.key_size, self.value_size = len(keys), keys.itemsize, size_of(values)
        self.kind, self.flip = _pass_kind(keys.dtype, self.value_size), flip_of(keys.dtype, descending)
        sizes = workspace_sizes(target, self.rows, keys.dtype, self.value_size)
        self.workspace = Workspace(target, sizes, scratch)
        survey, self.bounds, self.left = self.workspace.addresses[3:6]
        self.spare = Buffer(*self.workspace.addresses[6:])
        self.finish_kernel = radix_finish.finish_kernel(self.kind.code_of, self.key_size, self.value_size)
        can_finish = self.finish_kernel.shared_bytes <= target.shared_bytes
        self.plan = make_plan(target, self.workspace, survey, keys, self.flip, can_finish)

    def run(self, output: Buffer) -> None:
        plan, source = self.plan, self.source
        passes = DigitPasses(self.target, self.kind, self.workspace, (self.flip, as_word(plan.base)))
        if plan.top_digits:
            _sort_by(passes, plan.shifts[-plan.top_digits :], self.rows, source, output, self.spare)
            windows, left_rows = self._finish(plan, output)
            if not left_rows:
                return
            if 2 * left_rows <= self.rows:
                self._sort_what_is_left(passes, plan, output, windows, left_rows)
                return
        # Equal keys need no pass, but one is the simplest copy.
        _sort_by(passes, plan.shifts or [0], self.rows, source, output, self.spare)

    def _finish(self, plan: Plan, output: Buffer) -> tuple[int, int]:
        """How many windows there are, and how many rows are in those that could not be finished."""
        step = radix_finish.window_step(plan.run)
        windows = ceil_divide(self.rows, step)
        prefix = self.flip, as_word(plan.base), plan.shifts[-plan.top_digits]
        self.workspace.clear(self.left, 4 * (windows + 1))
        find_bounds = radix_finish.bounds_kernel(self.kind.code_of, self.key_size)
        find_bounds.launch_threads(
            self.target, windows + 1, output.keys, self.rows, *prefix, step, self.bounds
        )
        self.finish_kernel.launch(self.target, windows, *output, *prefix, self.bounds, self.left)
        return windows, int(self.workspace.read(self.left, 1, np.uint32)[0])

    def _sort_what_is_left(
        self, passes: DigitPasses, plan: Plan, output: Buffer, windows: int, rows: int
    ) -> None:
        """Sort the unfinished windows together. They are in order already, so each keeps its own keys."""
        counts = self.workspace.read(self.left + 4, windows, np.uint32).astype(np.int64)
        starts = self.workspace.read(self.bounds, windows, np.uint32)[counts > 0]
        counts = counts[counts > 0]
        ends = counts.cumsum()
        table = self.target.xp.asarray(np.stack([ends, starts + counts - ends], axis=1))
        layout = rows, table.data.ptr, len(ends)

        front = self.spare
        back = Buffer(front.keys + rows * self.key_size, front.values + rows * self.value_size)
        gathered = back if len(plan.shifts) % 2 else front
        exchange = radix_finish.exchange_kernel(self.key_size, self.value_size)
        exchange.launch_threads(self.target, rows, *output, *gathered, *layout, 1)
        _sort_by(passes, plan.shifts, rows, gathered, front, back)
        exchange.launch_threads(self.target, rows, *front, *output, *layout, 0)


def _sort_by(
    passes: DigitPasses, shifts: Sequence[int], rows: int, source: Buffer, output: Buffer, spare: Buffer
) -> None:
    """Passes write to the two buffers in turn, so that the last writes to `output`."""
    for index, shift in enumerate(shifts):
        written = output if (len(shifts) - index) % 2 else spare
        passes.count(source.keys, rows, shift)
        passes.scatter((*source, 0), (*written, 0))
        source = written
