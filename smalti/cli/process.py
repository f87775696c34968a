"""What a process that is Smalti's own may do to start and end sooner. Most of a short run is imports."""

import atexit
import gc
import os
import sys
from importlib import import_module

import click

OWN = object()  # the context's `obj`, unless another program has called the command


class _NoPandas:
    """pyarrow imports pandas, if it can, to convert any Python value. That doubles a short run."""

    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("this command runs without pandas", name=name)


def import_engine(needs_pandas: bool = False) -> None:
    if click.get_current_context().obj is not OWN:
        return
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy would start a spinning thread on each core
    if not needs_pandas:
        sys.meta_path.insert(0, _NoPandas())
    # Modules live to the end, so the collector need look at them neither now nor on the way out.
    gc.disable()
    import_module("smalti.database")
    gc.freeze()
    gc.enable()
    atexit.register(gc.freeze)
