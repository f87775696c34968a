"""For the host's kernels that read all over memory. The processor alone does not look far enough ahead."""

import numpy as np

from smalti.operators.targets.intrinsics import Pointer, address_of, pointer_to, prefetch_lines

AHEAD = 16  # rows


def prefetch(pointer: Pointer) -> None:
    """Start fetching the 17 bytes from here on."""
    prefetch_lines(pointer_to(address_of(pointer), np.uint8), 1)
