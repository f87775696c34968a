"""Lowers typed scalar expressions into kernel code."""

from smalti.engine.codegen.scalar.domains import common_domain, convert, ordered, recode
from smalti.engine.codegen.scalar.host import evaluate_on_host
from smalti.engine.codegen.scalar.lowering import Lowering, NeedsHost, fold

__all__ = [
    "Lowering",
    "NeedsHost",
    "common_domain",
    "convert",
    "evaluate_on_host",
    "fold",
    "ordered",
    "recode",
]
