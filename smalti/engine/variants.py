"""Answers a query that differs from an earlier one only in the literals or parameters of its filters."""

from collections import OrderedDict
from functools import cached_property

from smalti.engine.plan.nodes import Query
from smalti.engine.runtime.prepared import Answer, Replay
from smalti.engine.runtime.retracing import Retracer
from smalti.engine.runtime.trace import Trace
from smalti.engine.sql.context import Term
from smalti.engine.sql.literals import Parameters
from smalti.engine.sql.template import Slot, Template, shape_of

_KEPT_MODELS = 64
_KEPT_VARIANTS = 256


class _Model:
    """The latest query of a shape that was planned in full. Most never get a variant, so this is lazy."""

    def __init__(self, template: Template, optimised: Query, trace: Trace) -> None:
        self._template, self._optimised, self._trace = template, optimised, trace

    @cached_property
    def _retracer(self) -> Retracer:
        return Retracer(self._optimised, self._trace)

    @cached_property
    def _slots(self) -> dict[Slot, list[Term]]:
        return self._template.open_slots(self._retracer.free)

    def answer(self, text: str, parameters: Parameters) -> tuple[Answer, Replay] | None:
        changes = self._template.changes(text, parameters, self._slots)
        return None if changes is None else self._retracer.answer(changes)


class Variants:
    """Like a replay, all of this holds only while the tables and the working memory stay."""

    def __init__(self) -> None:
        self._models: OrderedDict[object, _Model] = OrderedDict()
        self._replays: OrderedDict[object, Replay] = OrderedDict()

    def learn(self, template: Template, optimised: Query, trace: Trace) -> None:
        if trace.head:
            _keep(self._models, shape_of(template.text), _Model(template, optimised, trace), _KEPT_MODELS)

    def repeat(self, key: object) -> Answer | None:
        if (replay := self._replays.get(key)) is None:
            return None
        self._replays.move_to_end(key)
        return replay()

    def answer(self, key: object, text: str, parameters: Parameters) -> Answer | None:
        """None if the query has to be planned."""
        model = self._models.get(shape := shape_of(text))
        if model is None or (answered := model.answer(text, parameters)) is None:
            return None
        self._models.move_to_end(shape)
        _keep(self._replays, key, answered[1], _KEPT_VARIANTS)
        return answered[0]

    def clear(self) -> None:
        self._replays.clear()
        self._models.clear()


def _keep(kept: OrderedDict, key: object, value: object, most: int) -> None:
    kept[key] = value
    kept.move_to_end(key)
    if len(kept) > most:
        kept.popitem(last=False)
