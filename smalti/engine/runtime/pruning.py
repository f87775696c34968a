"""Skips the tiles of a clustered table whose attributes no wanted key has.

Every run does this afresh, on the device: it counts the stages' keys in each zone, and lists the tiles whose
bounds reach a wanted zone of each attribute. A tile whose zones are wholly wanted then skips that stage.
"""

from dataclasses import dataclass, replace

import numpy as np

from smalti.engine.codegen.stages import Stage
from smalti.engine.codegen.table_scan import TableScan
from smalti.engine.devices.device import Device
from smalti.engine.devices.spread import Spread, each
from smalti.engine.runtime.run import Run
from smalti.engine.storage.clustering import Zones, zones_of
from smalti.operators.block.aggregate import block_replicas
from smalti.operators.block.bitmap import bitmap_words
from smalti.operators.block.zones import count_by_zone, list_tiles
from smalti.operators.targets import Array, address_of
from smalti.operators.targets.intrinsics import TILE_ROWS
from smalti.operators.targets.layout import STAGING_ROWS, describe_output

_SAMPLED_TILES = 2**12
_WORTH_TESTING = 0.9  # an attribute that keeps more of the tiles is left out
_WORTH_SKIPPING = 0.25  # of the listed tiles, that are sure to pass a stage
_SKIPPABLE_STAGES = 8
_LISTS = np.dtype(np.uint32), np.dtype(np.uint8)  # tiles, and their sure stages
_REPLICA_WORDS = 2**10
_NO_TABLE = np.zeros(1, np.uint16)


@dataclass(frozen=True)
class _Test:
    zones: Zones
    wanted: Spread  # how many codes of each zone
    stage: Stage
    # Of the sampled tiles: those in which some row may pass, and those in which all must.
    possible: np.ndarray
    sure: np.ndarray


class TilePruner:
    def __init__(self, run: Run, scan: TableScan) -> None:
        """If tiles can be skipped, this has the scan loop over a list, and corrects its stages' shares."""
        self._run, self._scan = run, scan
        self._tests: list[_Test] = []
        self.share = 1.0
        tiles = -(-scan.table.rows // TILE_ROWS)
        self._sample = np.arange(0, tiles, -(-tiles // _SAMPLED_TILES) or 1)
        for stage in scan.stages if scan.table.layout.cluster_by else ():
            for zones in zones_of(scan.table, stage.column.name, run.estimates.tables):
                self._try(stage, zones)
        if not self._tests:
            return
        kept = np.logical_and.reduce([test.possible for test in self._tests])
        self.share = float(kept.mean())
        scan.list_tiles()
        for number, stage in enumerate(scan.stages):
            if own := [test for test in self._tests if test.stage is stage]:
                possible = np.logical_and.reduce([test.possible for test in own])
                stage.share = min(1.0, stage.share / max(float(possible.mean()), 1e-9))
                sure = np.logical_or.reduce([test.sure for test in own])[kept if kept.any() else possible]
                if number < _SKIPPABLE_STAGES and sure.sum() > _WORTH_SKIPPING * len(sure):
                    stage.sure_share, stage.sure_bit = float(sure.mean()), 1 << number

    def __bool__(self) -> bool:
        return bool(self._tests)

    def move_to(self, run: Run) -> None:
        """Recorded steps count a join's keys anew, but the codes of constant spans are counted here."""
        self._run = run
        for number, test in enumerate(self._tests):
            if test.stage.keys is None and (wanted := self._count_wanted(test.stage, test.zones)):
                self._tests[number] = replace(test, wanted=wanted)

    def describe(self) -> str:
        kept = "" if self._run.dry else f" (keeps about {self.share:.2%})"
        return f"skip tiles by {', '.join(test.zones.name for test in self._tests)}{kept}"

    def _try(self, stage: Stage, zones: Zones) -> None:
        """The test is kept if few enough sampled tiles pass it."""
        run, undo = self._run, self._run.checkpoint()
        wanted = self._count_wanted(stage, zones)
        if wanted is None:
            return
        counts = run.observe(wanted, np.minimum(1, zones.sizes)).max(axis=0)
        run.trace.looks -= 1  # what it saw steers only speed
        least, greatest = zones.bounds.reshape(-1, 2)[self._sample].T

        def any_within(flags: np.ndarray) -> np.ndarray:
            before = np.append(0, flags.cumsum())
            return before[greatest + 1] > before[least]

        possible = any_within(counts > 0)
        if run.dry or possible.mean() <= _WORTH_TESTING:
            self._tests.append(_Test(zones, wanted, stage, possible, ~any_within(counts < zones.sizes)))
        else:
            undo()

    def _count_wanted(self, stage: Stage, zones: Zones) -> Spread | None:
        run, count = self._run, len(zones.sizes)
        if stage.keys is not None:
            wanted, replicas = run.zeros(count), block_replicas(count, _REPLICA_WORDS)
            table, shift = (_NO_TABLE, zones.shift) if zones.zone_of is None else (zones.zone_of, -1)
            arguments = stage.keys, zones.codes, run.constant(table), shift, count, replicas, wanted
            words, room = bitmap_words(zones.codes), 8 * count * replicas
            run.launch_kernel(count_by_zone, words, *arguments, shared_bytes=room, weight=32, aside=True)
            return wanted
        if stage.spans is None:
            return None
        return run.constant(sum((zones.count(*span) for span in stage.spans), np.zeros(count, np.int64)))

    def list_tiles(self, rows: Spread, segments: Spread) -> tuple[list[Spread], list[np.ndarray]]:
        """The tiles to read among each device's first `rows`: on the device, and for now on the host."""
        run, tiles = self._run, each(lambda count: -(-count // TILE_ROWS), rows)
        room = each(lambda device, count: count + STAGING_ROWS * device.threads, run.devices, tiles)
        lists, counters = [run.empty(room, dtype) for dtype in _LISTS], run.zeros(1)

        def output(device: Device, counter: Array, capacity: int, *own: Array) -> Array:
            columns = [(address_of(array), array.itemsize) for array in own]
            return device.upload(describe_output(address_of(counter), capacity, columns))

        def describe(device: Device, *own: Array) -> Array:
            addresses = np.array(list(map(address_of, own))).reshape(len(self._tests), -1)
            return device.upload(
                np.column_stack([addresses, [test.stage.sure_bit for test in self._tests]]).ravel()
            )

        arrays = [
            array
            for test in self._tests
            for array in (run.constant(test.zones.bounds), test.wanted, run.constant(test.zones.sizes))
        ]
        run.keep_alive(arrays)
        tests, outputs = (
            each(describe, run.devices, *arrays),
            each(output, run.devices, counters, tiles, *lists),
        )
        segment_tiles = self._scan.table.segment_rows // TILE_ROWS
        run.launch_kernel(
            list_tiles, tiles, segments, segment_tiles, tests, len(self._tests), outputs, *lists
        )
        counts = run.observe(counters, [0])[:, 0]
        return lists, [
            device.to_host(own[:count])
            for device, own, count in zip(run.devices, lists[0], counts, strict=True)
        ]
