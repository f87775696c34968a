import signal

import pytest

from smalti.operators.targets.cpu import cpu_target
from smalti.operators.targets.discovery import cuda_target, gpu_count

DEVICES = ["cpu", "gpu"] if gpu_count() else ["cpu"]

# A shell's background job ignores Ctrl-C, which some tests press.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", params=DEVICES)
def device(request):
    """Each device that is present, as `connect` names it."""
    return request.param


@pytest.fixture(scope="session")
def target(device):
    return cuda_target(0) if device == "gpu" else cpu_target()


def pytest_addoption(parser):
    parser.addoption(
        "--every-setup", action="store_true", help="run each SQL test on every set-up of devices"
    )
