"""A query's plan on the client: bound and optimised once, and cut again when a run has counted its rows."""

from collections import Counter
from collections.abc import Mapping

from smalti.distributed.cutting import Cutter, Limits
from smalti.distributed.parcels import TaskReport
from smalti.distributed.stages import Origin, in_running_order
from smalti.engine.plan.estimates import Estimates
from smalti.engine.plan.nodes import Query
from smalti.engine.plan.rewrite import optimise


class StagedPlan:
    def __init__(self, query: Query, shares: int, strategy: str, limits: Limits) -> None:
        self._estimates = Estimates(query.root, {})
        self._query = optimise(query, self._estimates)
        self._choices = shares, strategy, limits
        self._counted: dict[Origin, int] = {}
        self._cut()

    def _cut(self) -> None:
        self.stages = in_running_order(
            Cutter(self._estimates, self._counted, *self._choices).cut(self._query)
        )

    def learn(self, reports: Mapping[tuple[int, int], TaskReport]) -> None:
        """Estimates of groups are upper bounds, so a first run often shuffles what could be gathered."""
        sent: Counter[Origin] = Counter()
        for (number, _), report in reports.items():
            if (stage := self.stages[number]) is not self.stages[-1] and stage.origin not in self._counted:
                sent[stage.origin] += report.rows
        if sent:
            self._counted |= sent
            self._cut()
