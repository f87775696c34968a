"""Measures a device's memory bandwidth."""

import time

import numpy as np

from smalti.engine.devices.device import Device
from smalti.operators.targets.cpu import CpuTarget
from smalti.operators.threads import in_parts

_WORDS = 2**26
_TRIES = 6


def copy_bandwidth(device: Device) -> float:
    """Bytes read plus bytes written in a second, in the quickest of a few large copies."""
    target, seconds = device.target, []
    with device.active():
        source, copy = target.xp.ones((2, min(_WORDS, device.working_bytes // 32)), np.int64)
        for _ in range(_TRIES):
            started = time.perf_counter()
            if isinstance(target, CpuTarget):
                in_parts(lambda part: np.copyto(copy[part], source[part]), len(source))
            else:
                device.copy(copy, source)
                device.synchronise()
            seconds.append(time.perf_counter() - started)
    return 2 * source.nbytes / min(seconds)
