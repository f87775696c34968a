"""The disk cache of compiled kernels."""

import contextlib
import hashlib
import os
import sys
import tempfile
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from pathlib import Path

_DIGEST_BYTES = 32


def directory() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "smalti"
    return Path(os.environ.get("SMALTI_CACHE_DIR") or default)


@cache
def toolchain(modules: tuple[str, ...], packages: tuple[str, ...]) -> str:
    """A digest of everything but a kernel's own code that decides its machine code."""
    digest = hashlib.sha256(repr([sys.version_info[:2], *map(_version_files, packages)]).encode())
    for module in (*modules, "linking"):
        digest.update(Path(__file__).with_name(f"{module}.py").read_bytes())
    return digest.hexdigest()


def _version_files(package: str) -> list[bytes]:
    """Asking `importlib.metadata` would take as long as a small query."""
    spec = find_spec(package.replace("-", "_"))
    assert spec is not None and spec.origin is not None
    files = (Path(spec.origin).with_name(name) for name in ("_version.py", "VERSION"))
    return [file.read_bytes() for file in files if file.exists()]


def fetch(key: str, build: Callable[[], bytes]) -> bytes:
    """The cached binary, built first if it is missing or damaged."""
    path = directory() / f"{hashlib.sha256(key.encode()).hexdigest()[:40]}.kernel"
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if stored[:_DIGEST_BYTES] == hashlib.sha256(stored[_DIGEST_BYTES:]).digest():
            return stored[_DIGEST_BYTES:]
    binary = build()
    with contextlib.suppress(OSError):  # a cache that cannot be written only costs time
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(hashlib.sha256(binary).digest() + binary)
        os.replace(file.name, path)
    return binary
