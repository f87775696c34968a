"""Opens the devices that a user names, and gives each its budgets."""

import re
from collections import Counter
from itertools import groupby

from smalti.engine.devices.cpu import CpuDevice
from smalti.engine.devices.device import HOST_BYTES, Device
from smalti.engine.devices.gpu import GpuDevice, free_bytes
from smalti.errors import DeviceError
from smalti.operators.targets.discovery import gpu_count, missing_extra
from smalti.operators.threads import core_count

MOST_DEVICES = 32
LEAST_WORKING_BYTES = 2**16

# Of a card's free memory, by default. The rest is left for CUDA itself and for other programs.
_CACHE_SHARE, _WORKING_SHARE = 0.7, 0.25
_UNITS = {
    "": 1,
    "k": 10**3,
    "m": 10**6,
    "g": 10**9,
    "t": 10**12,
    "ki": 2**10,
    "mi": 2**20,
    "gi": 2**30,
    "ti": 2**40,
}

Size = int | str | None


def parse_size(option: str, size: Size) -> int | None:
    if size is None or (isinstance(size, int) and not isinstance(size, bool) and size >= 0):
        return size
    match = (
        re.fullmatch(r"(\d{1,20}(?:\.\d{1,9})?)\s*([kmgt]i?)?b?", size.strip().lower())
        if isinstance(size, str)
        else None
    )
    if not match:
        raise DeviceError(f'{option} must be a number of bytes or a size such as "8GB", not {size!r}')
    return int(float(match[1]) * _UNITS[match[2] or ""])


def _parse(names: str) -> list[tuple[int | None, bool]]:
    """Each device's card, or None for the CPU, and whether it is a logical device."""
    text = names.strip().lower() if isinstance(names, str) else ""
    if text == "auto":
        text = "gpu:0" if gpu_count() and not missing_extra() else "cpu"
    wanted: list[tuple[int | None, bool]] = []
    for name in text.split(",", MOST_DEVICES):
        match = re.fullmatch(r"(cpu|gpu(?::(\d{1,4}))?)(?:\*([1-9]\d?))?", name.strip())
        if not match:
            examples = 'auto, cpu, gpu, gpu:0, "gpu:0,gpu:1", "gpu:0,cpu" or "gpu:0*4"'
            raise DeviceError(f"unknown device {names!r}: use {examples}, with at most {MOST_DEVICES} in all")
        cards = [None] if match[1] == "cpu" else [int(match[2])] if match[2] else range(max(1, gpu_count()))
        wanted += [(card, bool(match[3])) for card in cards for _ in range(int(match[3] or 1))]
    if len(wanted) > MOST_DEVICES:
        raise DeviceError(f"{names!r} makes {len(wanted)} devices; at most {MOST_DEVICES} can be used")
    if any(count > 1 and not logical for (_, logical), count in Counter(wanted).items()):
        raise DeviceError(f'{names!r} names a device twice; for logical devices, write "gpu:0*2" or "cpu*2"')
    return wanted


def open_devices(names: str, cache_size: Size, working_memory: Size) -> list[Device]:
    """Devices with caches come first. The host's own CPU, if it is named, is last."""
    wanted = sorted(_parse(names), key=lambda device: device == (None, False))
    cache, working = parse_size("cache_size", cache_size), parse_size("working_memory", working_memory)
    if working is not None and working < LEAST_WORKING_BYTES:
        raise DeviceError(f"working_memory must be at least {LEAST_WORKING_BYTES:,} bytes, not {working:,}")
    sharing = Counter(card for card, _ in wanted)
    numbers: Counter[int | None] = Counter()
    devices: list[Device] = []
    for card, logical in wanted:
        name = ("cpu" if card is None else f"gpu:{card}") + f"#{numbers[card]}" * logical
        numbers[card] += logical
        try:
            devices.append(_open(name, card, logical, sharing[card], cache, working))
        except (RuntimeError, MemoryError) as error:
            raise DeviceError(f"{name} cannot be used: {error}") from error
    return devices


def _open(
    name: str, card: int | None, logical: bool, sharing: int, cache: int | None, working: int | None
) -> Device:
    if card is None:
        memory = HOST_BYTES // 2 // sharing
        own_cache = None if not logical else memory // 2 if cache is None else cache
        return CpuDevice(name, max(1, core_count() // sharing), own_cache, working or memory)
    free = free_bytes(card) // sharing
    usable = int(free * (_CACHE_SHARE + _WORKING_SHARE))
    if cache is None:
        cache = int(free * _CACHE_SHARE) if working is None else max(0, usable - working)
    if cache + (working or LEAST_WORKING_BYTES) > usable:
        asked = f"cache_size and working_memory come to {(cache + (working or 0)) / 1e9:.1f} GB"
        raise DeviceError(f"{asked}, but {name} has only {usable / 1e9:.1f} GB to spare")
    return GpuDevice(name, card, cache, working or usable - cache)


def describe(devices: list[Device]) -> str:
    """For people. Logical devices are named as such, since their times say nothing about scaling."""
    parts = []
    for (name, mark), group in groupby(devices, lambda device: device.name.partition("#")[:2]):
        first, *others = group
        threads = f", {first.threads} thread{'s' * (first.threads > 1)}{' each' * bool(others)}"
        logical = f"{1 + len(others)} logical device{'s' * bool(others)} on " if mark else ""
        parts.append(f"{logical}{name} ({first.target.name}{threads * (first.kind == 'cpu')})")
    return " + ".join(parts)
