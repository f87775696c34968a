import runpy
from pathlib import Path


def test_a_kernel_of_ones_own(target):
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "own_kernel.py"))
    ours, numpys = example["run"](target)
    assert ours == numpys > 0
