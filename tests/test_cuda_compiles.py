"""Without a GPU, the kernels that one would get are still compiled for it, and are run on the CPU."""

import pytest
import shop
from support import Pair
from test_sql_files import CASES

from smalti.operators.targets.base import signature_of
from smalti.operators.targets.cpu import CpuTarget
from smalti.operators.targets.discovery import gpu_count, has_cuda_compiler

pytestmark = pytest.mark.skipif(
    gpu_count() > 0 or not has_cuda_compiler(), reason="needs a compiler and no GPU"
)


class AlsoForCuda(CpuTarget):
    shared_bytes = 64

    def __init__(self):
        super().__init__(threads=2)
        self.cubins = {}

    def prepare(self, kernel, arguments, rows, shared_bytes=0):
        from smalti.operators.targets.cuda_compiler import compile_cubin

        signature = signature_of(arguments)
        if (kernel, signature) not in self.cubins:
            self.cubins[kernel, signature] = compile_cubin(kernel.function, signature, (9, 0))
        return super().prepare(kernel, arguments, rows, shared_bytes)


@pytest.fixture(scope="module")
def pair():
    pair = Pair("cpu", shop.tables(), cramped=True)
    pair.session.devices[0].target = AlsoForCuda()
    return pair


@pytest.mark.parametrize("query", CASES)
def test_query_compiles(pair, query):
    pair.check(query)
    assert all(cubin.startswith(b"\x7fELF") for cubin in pair.session.devices[0].target.cubins.values())
