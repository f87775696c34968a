"""Writes one kernel's source, line by line, and collects its arguments."""

import builtins
import keyword
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from smalti.engine.codegen.value import both
from smalti.operators.targets import Argument, Kernel
from smalti.operators.targets.intrinsics import atomic_max

_NAME = re.compile(r"[A-Za-z_]\w*")
_RESERVED = {*keyword.kwlist, *vars(builtins), "np", "worker", "failure"}


@dataclass(frozen=True, eq=False)
class HostArray:
    """An argument that lives on the host, such as a dictionary. A device keeps a copy while it exists."""

    array: np.ndarray


@dataclass
class Section:
    """A run of lines: (depth, text, the names that a pure assignment defines)."""

    depth: int = 1
    lines: list[tuple[int, str, tuple[str, ...]]] = field(default_factory=list)

    def indented(self) -> "Section":
        return Section(self.depth + 1, [(depth + 1, text, names) for depth, text, names in self.lines])


@dataclass(frozen=True)
class Program:
    """A rendered kernel."""

    name: str
    source: str
    kernel: Kernel
    arguments: dict[str, Argument]
    failures: tuple[str, ...]  # the kernel leaves n + 1 in `failure[0]` to report message n


class KernelWriter:
    """Lines go to the current section. Users' values reach a kernel only as arguments, never as source."""

    def __init__(self) -> None:
        self.section = Section()
        self.arguments: dict[str, Argument] = {}
        self._names: set[str] = set()
        self._functions: dict[Callable[..., Any], str] = {}
        self._failures: list[str] = []
        self._guards: list[str] = []

    def fresh(self, hint: str) -> str:
        """An unused variable name that resembles any text."""
        name = stem = _stem(hint)
        number = 1
        while name in self._names or name in _RESERVED:
            number += 1
            name = f"{stem}_{number}"
        self._names.add(name)
        return name

    def argument(self, hint: str, value: Argument) -> str:
        """A new parameter: an int64, a float, a device array or a `HostArray`."""
        name = self.fresh(hint)
        self.arguments[name] = value
        return name

    def table(self, hint: str, array: np.ndarray) -> str:
        return self.argument(hint, HostArray(array))

    def refer(self, function: Callable[..., Any]) -> str:
        """The name by which the kernel knows a primitive."""
        if function not in self._functions:
            self._functions[function] = self.fresh(function.__name__)
        return self._functions[function]

    def call(self, function: Callable[..., Any], *arguments: str | int) -> str:
        return f"{self.refer(function)}({', '.join(map(str, arguments))})"

    def let(self, hint: str, code: str) -> str:
        """A variable for code that has no effects. If nothing reads it, the line is left out."""
        if code.isidentifier():
            return code
        self.define(name := self.fresh(hint), code)
        return name

    def let_many(self, hints: tuple[str, ...], code: str) -> tuple[str, ...]:
        """Like `let`, for code that gives a tuple."""
        names = tuple(self.fresh(hint) for hint in hints)
        self.section.lines.append((self.section.depth, f"{', '.join(names)} = {code}", names))
        return names

    def define(self, name: str, code: str) -> None:
        """Like `let`, for a name that was taken earlier."""
        self.section.lines.append((self.section.depth, f"{name} = {code}", (name,)))

    def do(self, statement: str, only_for: str | None = None) -> None:
        """A line that is `only_for` a variable is left out unless a later one reads that."""
        self.section.lines.append((self.section.depth, statement, (only_for,) if only_for else ()))

    def enter(self, header: str) -> None:
        """Start a block that holds the rest of the section."""
        self.do(f"{header}:")
        self.section.depth += 1

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.enter(header)
        yield
        self.section.depth -= 1

    @contextmanager
    def writing(self, section: Section) -> Iterator[None]:
        current, self.section = self.section, section
        try:
            yield
        finally:
            self.section = current

    @contextmanager
    def guarded(self, condition: str) -> Iterator[None]:
        """Code written in here runs for every row, but may fail only where the condition holds."""
        self._guards.append(condition)
        try:
            yield
        finally:
            self._guards.pop()

    @property
    def is_guarded(self) -> bool:
        return bool(self._guards)

    def fail_if(self, condition: str, message: str) -> None:
        """Make the query raise a `QueryError` if any row meets the condition. The kernel itself goes on."""
        self._failures.append(message)
        with self.block(f"if {both(*self._guards, f'({condition})')}"):
            self.do(self.call(atomic_max, "failure", 0, len(self._failures)))

    def render(self, hint: str, sections: list[Section]) -> Program:
        """If the program has failures, whoever launches it supplies the zeroed int64 argument `failure`."""
        used: set[str] = set()
        body: list[str] = []
        for depth, text, defined in reversed([line for section in sections for line in section.lines]):
            if not defined or not used.isdisjoint(defined):
                used.update(_names_in(text))
                body.append("    " * depth + text)
        arguments = {name: value for name, value in self.arguments.items() if name in used}
        if self._failures:
            arguments["failure"] = None
        name = self.fresh(hint)
        source = "\n".join([f"def {name}({', '.join(['worker', *arguments])}):", *reversed(body)])
        functions = tuple((name, function) for function, name in self._functions.items() if name in used)
        return Program(name, source, _define(name, source, functions), arguments, tuple(self._failures))


@lru_cache(maxsize=4096)
def _names_in(line: str) -> frozenset[str]:
    return frozenset(_NAME.findall(line))


@lru_cache(maxsize=4096)
def _stem(hint: str) -> str:
    return re.sub(r"[^a-z0-9]+", "_", hint.lower()).lstrip("_0123456789")[:32].rstrip("_") or "value"


@lru_cache(maxsize=4096)
def _define(name: str, source: str, functions: tuple[tuple[str, Callable[..., Any]], ...]) -> Kernel:
    namespace: dict[str, Any] = {"__name__": "pipeline", "np": np, **dict(functions)}
    exec(compile(source, f"<kernel {name}>", "exec"), namespace)
    return Kernel(namespace[name])
