"""Decides which device scans each segment."""

from dataclasses import dataclass

import numpy as np

from smalti.engine.caching.cache import Entry
from smalti.engine.caching.placement import HOST_LINK_RATE, Placement
from smalti.engine.devices.device import Device
from smalti.engine.storage.table import Table

_CPU_SECONDS_A_ROW = 1.5e-9  # for one thread; only a first guess
_BALANCED = 0.08


@dataclass
class Balance:
    """How fast a scan goes on the CPU and over the link, as last measured, and how it was last shared out."""

    cpu_seconds_a_segment: float
    link_slowdown: float = 1.0
    link_seconds_kept: float = 0.0  # predicted, for the segments that the caches' devices still read in place
    link_seconds_spared: float = 0.0
    cpu_segments: int = 0

    @classmethod
    def guess(cls, table: Table, cpu: Device) -> "Balance":
        return cls(_CPU_SECONDS_A_ROW * min(table.rows, table.segment_rows) / cpu.threads)

    def learn(self, cpu_seconds: float, other_seconds: float) -> bool:
        """Take in a run's times. True if sharing the segments out again would gain."""
        if self.cpu_segments:
            self.cpu_seconds_a_segment = cpu_seconds / self.cpu_segments
        if self.link_seconds_kept:
            self.link_slowdown *= other_seconds / self.link_seconds_kept
        gap = abs(cpu_seconds - other_seconds)
        can_shift = self.cpu_segments if cpu_seconds > other_seconds else self.link_seconds_kept
        return bool(can_shift) and gap > max(
            _BALANCED * max(cpu_seconds, other_seconds), 2 * self.cpu_seconds_a_segment
        )


def share_with_cpu(
    placement: Placement,
    devices: list[Device],
    owners: np.ndarray,
    live: np.ndarray,
    shares: dict[Entry, float],
    balance: Balance,
) -> None:
    """Give the last device, the host's CPU, the segments that would take longest to reach the others.

    Segments fall into groups by which of their columns are cached. Wholly cached ones always stay; of the
    rest, the CPU takes groups from the least cached on, until both sides should finish together.
    """
    seconds = np.zeros(len(owners))
    for index, device in enumerate(devices[:-1]):
        for entry, share in shares.items():
            seconds += (owners == index) * placement.host_bytes(device, entry) * share
    links = len({device.name.partition("#")[0] for device in devices[:-1]})
    seconds *= live * balance.link_slowdown / (HOST_LINK_RATE * links)
    # Among equals, take evenly from every device's run of segments.
    turn = np.arange(len(owners)) - np.searchsorted(owners, owners)
    order = np.lexsort((turn, -seconds))
    left = seconds.sum() - np.concatenate([[0], np.cumsum(seconds[order])])
    taken = int(np.argmin(np.maximum(left, np.arange(len(left)) * balance.cpu_seconds_a_segment)))
    owners[order[:taken]] = len(devices) - 1
    balance.cpu_segments = taken
    balance.link_seconds_kept, balance.link_seconds_spared = max(0.0, left[taken]), left[0] - left[taken]
