"""The steps of a run, and their replay.

The first run of a plan looks at row counts between pipelines, to size buffers and order stages. Tables do not
change while a plan is kept, so those counts hold next time too: the recorded steps are then done again, all
of them, without stopping to look.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import cache, partial
from itertools import groupby

from smalti.engine.devices.choice import MOST_DEVICES
from smalti.engine.devices.device import Device, Step
from smalti.operators.targets import Array, address_of


@dataclass(frozen=True)
class Work:
    device: Device
    step: Step
    queued: bool  # it only puts work on a GPU's stream, and so can be part of a graph
    touches: Sequence[Array] = ()  # if given, it may run beside steps that touch none of these arrays


@dataclass(frozen=True)
class Barrier:
    """Every device finishes its earlier work, and then the host may take a step."""

    step: Step | None = None


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(MOST_DEVICES, "smalti-device")


def _in_turn(device: Device, steps: Sequence[Step]) -> None:
    with device.active():
        for step in steps:
            step()


def side_by_side(work: Sequence[Work]) -> Step:
    """A step that starts each device's work. Work that blocks the host gets a thread for each device."""
    devices = list(dict.fromkeys(each.device for each in work))
    turns = {
        device: partial(_in_turn, device, [each.step for each in work if each.device is device])
        for device in devices
    }
    if len(turns) == 1:
        return turns[devices[0]]
    blocking = [
        device
        for device in devices
        if device.kind == "cpu" or any(not each.queued for each in work if each.device is device)
    ]
    here = [device for device in devices if device not in blocking] + blocking[-1:]

    def start() -> None:
        elsewhere = [_pool().submit(turns[device]) for device in blocking[:-1]]
        try:
            for device in here:
                turns[device]()
        finally:  # even after Ctrl-C, nothing may go on writing to memory that the next query will use
            _wait_through_interrupts(elsewhere)
        for turn in elsewhere:
            turn.result()

    return start


def _wait_through_interrupts(futures: list) -> None:
    try:
        wait(futures)
    except KeyboardInterrupt:
        _wait_through_interrupts(futures)
        raise


def _overlap(first: Array, second: Array) -> bool:
    return -first.nbytes < address_of(first) - address_of(second) < second.nbytes


def _in_phases(work: Sequence[Work]) -> list[list[list[Step]]]:
    """Phases that follow one another. Each has branches of steps, which share no array with each other."""
    phases: list[list[list[Work]]] = [[]]
    for new in work:
        shared = [branch for branch in phases[-1] if any(_conflict(new, old) for old in branch)]
        if not new.touches:
            phases += [[[new]], []]
        elif len(shared) > 1:
            phases.append([[new]])
        elif shared:
            shared[0].append(new)
        else:
            phases[-1].append([new])
    return [[[each.step for each in branch] for branch in phase] for phase in phases if phase]


def _conflict(new: Work, old: Work) -> bool:
    return any(_overlap(first, second) for first in new.touches for second in old.touches)


def _fused(work: Sequence[Work]) -> list[Work]:
    fused = []
    for device in dict.fromkeys(each.device for each in work):
        own = (each for each in work if each.device is device)
        for queued, neighbours in groupby(own, lambda each: each.queued):
            some = list(neighbours)
            with device.active():
                steps = device.fuse(_in_phases(some)) if queued else [each.step for each in some]
            fused += [Work(device, step, queued) for step in steps]
    return fused


def compile_steps(devices: Sequence[Device], recorded: Sequence[Work | Barrier]) -> list[Callable[[], None]]:
    """The fewest calls that repeat a recording, and wait until it is done."""
    steps: list[Step] = []
    work: list[Work] = []
    for item in (*recorded, Barrier()):
        if isinstance(item, Work):
            work.append(item)
            continue
        if work:
            steps += [side_by_side(_fused(work)), *(device.synchronise for device in devices)]
            work = []
        steps += [item.step] if item.step else []
    return steps
