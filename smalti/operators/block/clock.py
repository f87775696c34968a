"""Times work on a GPU without making the host wait, even inside a CUDA graph."""

from smalti.operators.targets import Kernel
from smalti.operators.targets.intrinsics import Pointer, Worker, gpu_nanoseconds


@Kernel
def read_clock(worker: Worker, clock: Pointer) -> None:
    clock[0] = gpu_nanoseconds()
