"""Skips the tiles of a clustered table whose attributes no wanted key has.

Every run does this afresh, on the device: it finds the zones that the stages' keys fall in, and lists the
tiles whose bounds reach one of each.
"""

from dataclasses import dataclass

import numpy as np

from smalti.engine.codegen.stages import Stage
from smalti.engine.codegen.table_scan import TableScan
from smalti.engine.devices.device import Device
from smalti.engine.devices.spread import Spread, each
from smalti.engine.runtime.run import Run
from smalti.engine.storage.clustering import ZONE_BITS, Zones, zones_of
from smalti.operators.block.zones import list_tiles, mark_shifted_zones, mark_zones
from smalti.operators.targets import Array, address_of
from smalti.operators.targets.intrinsics import TILE_ROWS
from smalti.operators.targets.layout import STAGING_ROWS, describe_output

_ZONES = 2**ZONE_BITS
_SAMPLED_TILES = 2**12
_WORTH_TESTING = 0.9  # an attribute that keeps more of the tiles is left out
_TILE_NUMBER = np.dtype(np.uint32)


@dataclass(frozen=True)
class _Test:
    zones: Zones
    wanted: Spread  # a flag for each zone


class TilePruner:
    def __init__(self, run: Run, scan: TableScan) -> None:
        """If tiles can be skipped, this has the scan loop over a list, and corrects its stages' shares."""
        self._run, self._scan = run, scan
        self._tests: list[_Test] = []
        self.share = 1.0
        tiles = -(-scan.table.rows // TILE_ROWS)
        self._sample = np.arange(0, tiles, -(-tiles // _SAMPLED_TILES) or 1)
        kept = np.ones(len(self._sample), bool)
        for stage in scan.stages if scan.table.layout.cluster_by else ():
            own = np.ones(len(self._sample), bool)
            for zones in zones_of(scan.table, stage.column.name, run.estimates.tables):
                own &= self._try(stage, zones)
            stage.share = min(1.0, stage.share / max(own.mean(), 1e-9)) if len(own) else stage.share
            kept &= own
        if self._tests:
            self.share = float(kept.mean())
            scan.list_tiles()

    def __bool__(self) -> bool:
        return bool(self._tests)

    def describe(self) -> str:
        kept = "" if self._run.dry else f" (keeps about {self.share:.2%})"
        return f"skip tiles by {', '.join(test.zones.name for test in self._tests)}{kept}"

    def _try(self, stage: Stage, zones: Zones) -> np.ndarray:
        """Which sampled tiles pass. The test is kept if that is few enough."""
        run, undo = self._run, self._run.checkpoint()
        wanted = self._wanted_zones(stage, zones)
        if wanted is None:
            return np.ones(len(self._sample), bool)
        before = np.append(0, run.observe(wanted, [1] * _ZONES).any(axis=0).cumsum())
        least, greatest = zones.bounds.reshape(-1, 2)[self._sample].T
        passing = before[greatest + 1] > before[least]
        if run.dry or passing.mean() <= _WORTH_TESTING:
            self._tests.append(_Test(zones, wanted))
            return passing
        undo()
        return np.ones(len(self._sample), bool)

    def _wanted_zones(self, stage: Stage, zones: Zones) -> Spread | None:
        run = self._run
        if stage.keys is not None:
            wanted, words = run.zeros(_ZONES, np.dtype(np.uint8)), len(stage.keys[0])
            if zones.zone_of is None:
                run.launch_kernel(mark_shifted_zones, words, stage.keys, zones.shift, wanted, weight=32)
            else:
                run.launch_kernel(
                    mark_zones, words, stage.keys, run.constant(zones.zone_of), wanted, weight=32
                )
            return wanted
        if stage.spans is None:
            return None
        flags = np.zeros(_ZONES, np.uint8)
        for start, stop in stage.spans:
            own = slice(start >> zones.shift, (stop - 1 >> zones.shift) + 1)
            flags[own if zones.zone_of is None else zones.zone_of[start:stop]] = 1
        return run.constant(flags)

    def list_tiles(self, rows: Spread, segments: Spread) -> tuple[Spread, list[np.ndarray]]:
        """The tiles to read among each device's first `rows`: on the device, and for now on the host."""
        run, tiles = self._run, each(lambda count: -(-count // TILE_ROWS), rows)
        listed = run.empty(
            each(lambda device, count: count + STAGING_ROWS * device.threads, run.devices, tiles),
            _TILE_NUMBER,
        )
        counters = run.zeros(1)

        def output(device: Device, counter: Array, room: int, numbers: Array) -> Array:
            return device.upload(
                describe_output(address_of(counter), room, [(address_of(numbers), numbers.itemsize)])
            )

        arrays = [array for test in self._tests for array in (run.constant(test.zones.bounds), test.wanted)]
        tests = each(
            lambda device, *own: device.upload(np.array(list(map(address_of, own)))), run.devices, *arrays
        )
        run.keep_alive(arrays)
        segment_tiles = self._scan.table.segment_rows // TILE_ROWS
        outputs = each(output, run.devices, counters, tiles, listed)
        run.launch_kernel(
            list_tiles, tiles, segments, segment_tiles, tests, len(self._tests), outputs, listed
        )
        counts = run.observe(counters, [0])[:, 0]
        return listed, [
            device.to_host(own[:count])
            for device, own, count in zip(run.devices, listed, counts, strict=True)
        ]
