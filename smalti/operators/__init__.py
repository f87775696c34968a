"""Block primitives and the device-wide operators built from them."""

from smalti.operators.sorting import sort, sort_scratch_bytes
from smalti.operators.splitting import Split, compact, multisplit, split

__all__ = ["Split", "compact", "multisplit", "sort", "sort_scratch_bytes", "split"]
