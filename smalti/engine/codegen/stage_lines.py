"""Writes the lines of a scan's stages."""

from smalti.engine.codegen.stages import Stage
from smalti.engine.codegen.writer import KernelWriter
from smalti.operators.block import bitmap
from smalti.operators.block.filter import filter_range, filter_range_runs, filter_range_sparse
from smalti.operators.targets.intrinsics import block_scratch, share_words

# Dense tests, of rows and of runs.
_RANGE = filter_range, filter_range_runs
_NEAR_BITMAP = bitmap.probe_bitmap, bitmap.probe_bitmap_runs
_LARGE_BITMAP = bitmap.probe_large_bitmap, bitmap.probe_large_bitmap_runs
_SCREENED_BITMAP = bitmap.probe_screened_bitmap, bitmap.probe_screened_bitmap_runs


def share_state(writer: KernelWriter, stage: Stage, offset: int) -> str:
    """Code for a stage's state. If it has any words in shared memory, they are first put at `offset`."""
    name = stage.state
    if not stage.shared_words:
        return name
    words, start = writer.argument(f"{name}_words", stage.words), writer.argument(f"{name}_offset", offset)
    if stage.shared:
        return writer.let(f"shared_{name}", writer.call(share_words, name, words, start))
    scratch = writer.call(block_scratch, start)
    return writer.let(f"screened_{name}", writer.call(bitmap.fold_bitmap, scratch, name, words, stage.folds))


def dense_test(writer: KernelWriter, stage: Stage, every_row: bool, tile: str, live: str, state: str) -> str:
    """Code for the new selection. With `every_row`, a bitmap is probed for rows that are not live too."""
    probes = _SCREENED_BITMAP if stage.folds else _NEAR_BITMAP if stage.shared or every_row else _LARGE_BITMAP
    of_rows, of_runs = _RANGE if stage.span else probes
    if stage.runs:
        return writer.call(of_runs, tile, live, state, stage.runs.usual)
    return writer.call(of_rows, tile, live, state)


def sparse_test(writer: KernelWriter, stage: Stage, tile: str, live: str, cursor: str, state: str) -> str:
    """Code for the new cursor."""
    test = filter_range_sparse if stage.span else bitmap.probe_bitmap_sparse
    return writer.call(test, tile, live, cursor, state, *[stage.at_once] * (stage.at_once > 1))
