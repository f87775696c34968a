"""A connection whose tables are read, cached and queried by the workers of a Dask cluster."""

from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from time import perf_counter
from typing import Any, TypeVar

import cloudpickle
import pyarrow as pa

from smalti.distributed import tasks
from smalti.distributed.catalog import Catalog
from smalti.distributed.cutting import Limits
from smalti.distributed.explaining import describe_stages, pipeline_stats
from smalti.distributed.fragments import FragmentSession
from smalti.distributed.graphs import stage_tasks
from smalti.distributed.parcels import Parcel, TaskReport, concatenated, from_stream
from smalti.distributed.planning import StagedPlan
from smalti.distributed.stages import Place, Stage, Stored
from smalti.distributed.statistics import StandIn
from smalti.distributed.team import Graph, Team
from smalti.engine.plan.nodes import Query, Scan, all_nodes
from smalti.engine.result import MemoryUse, Result
from smalti.engine.session import KEPT_PLANS, Parameters, checked_bind, plan_key
from smalti.engine.storage.layout import Layout
from smalti.engine.storage.source import Source
from smalti.engine.storage.table import Progress, Table
from smalti.errors import Error, UnsupportedError

T = TypeVar("T")
Reports = dict[tuple[int, int], TaskReport]

CLIENT = "client"


class ClusterSession(FragmentSession):
    """Its own engine, on the CPU, only merges small results and writes saved databases."""

    def __init__(
        self,
        client: Any,
        devices: str = "auto",
        segment_rows: int = 2**20,
        progress: Progress | None = None,
        *,
        owns_client: bool = False,
        **options: Any,
    ) -> None:
        """`devices` and the options are for each worker."""
        strategy = options.get("join_strategy", "auto")
        super().__init__(CLIENT, "cpu", segment_rows=segment_rows, progress=progress, join_strategy=strategy)
        self.limits = Limits()
        self._owned = client if owns_client else None
        self._staged: OrderedDict[object, StagedPlan] = OrderedDict()
        self._team = Team(
            client, cloudpickle.dumps(options | {"devices": devices, "segment_rows": segment_rows})
        )
        self._catalog = Catalog(self._team, progress)
        try:
            self._follow_workers()
        except BaseException:
            self.close()
            raise

    def add_tables(self, sources: Mapping[str, Source], layouts: Mapping[str, Layout] | None = None) -> None:
        """Each worker puts its own share of a table that has a layout in order."""
        self.share_tables(
            Table(name, source, self.segment_rows, layout=(layouts or {}).get(name))
            for name, source in sources.items()
        )

    def share_tables(self, tables: Iterable[Table]) -> None:
        def add() -> None:
            self._catalog.add(added)
            self.tables.update({table.name.casefold(): table for table in added})
            self._staged.clear()

        added = list(tables)
        self._on_cluster(add)

    def drop_table(self, name: str) -> None:
        with self._lock:
            key = self.table(name).name.casefold()
            del self.tables[key]
            self._staged.clear()
            self._catalog.drop(key)

    def load_columns(self, queries: Iterable[str]) -> None:
        def load() -> None:
            columns: dict[Stored, dict[str, None]] = {}
            for text in queries:
                for stored, names in self._columns_read(self._bind(text, None)).items():
                    columns.setdefault(stored, {}).update(dict.fromkeys(names))
            self._catalog.load({stored: list(names) for stored, names in columns.items()}, cache=True)

        self._on_cluster(load)

    def set_pinned(self, table_name: str, columns: Sequence[str] | None, pinned: bool) -> None:
        def change() -> None:
            table, names = self._stored_columns(table_name, columns)
            usual = self._likely_form(table, self.tables.values())
            forms = [usual] if pinned else [Stored(usual.table, whole) for whole in (False, True)]
            self._catalog.set_pinned(forms, names, pinned)

        self._on_cluster(change)

    def memory(self) -> dict[str, MemoryUse]:
        found = self._on_cluster(lambda: self._team.on_each(list(self._team.devices), tasks.memory))
        return {name: use for worker in found for name, use in worker.items()}

    def sql(self, text: str, parameters: Parameters = None) -> Result:
        def answer() -> tuple[pa.Table, Reports]:
            plan = self._staged_plan(text, parameters)
            table, reports = self._run(plan.stages, None)
            plan.learn(reports)
            return table, reports

        start = perf_counter()
        table, reports = self._on_cluster(answer)
        compiled = sum(report.kernels_compiled for report in reports.values())
        return Result(
            table, self.description, perf_counter() - start, compiled, partial(pipeline_stats, reports)
        )

    def sql_to_cupy(self, text: str, parameters: Parameters = None) -> dict[str, Any]:
        raise UnsupportedError(
            "sql_to_cupy does not work on a cluster, where the GPUs are the workers': use sql"
        )

    def explain(
        self, text: str, parameters: Parameters = None, analyze: bool = False, kernel: bool = False
    ) -> str:
        def lines() -> list[str]:
            plan = self._staged_plan(text, parameters)
            if not analyze:
                return describe_stages(plan.stages, self._dry_pipelines(plan.stages, kernel), {})
            plan.learn(self._run(plan.stages, None)[1])  # so that loading stays out of the times
            reports = self._run(plan.stages, kernel)[1]
            pipelines = {number: each.explanation for (number, share), each in reports.items() if not share}
            return describe_stages(plan.stages, pipelines, reports)

        stages = self._on_cluster(lines)
        return "\n".join([f"device: {self.description}", *stages])

    def close(self) -> None:
        with self._lock:
            if not self._closed:
                super().close()
                self._staged.clear()
                self._catalog.close()
                self._team.close()
                if self._owned is not None:
                    self._owned.close()

    def _on_cluster(self, work: Callable[[], T]) -> T:
        with self._lock:
            if self._closed:
                raise Error("the connection is closed")
            self._follow_workers()
            return work()

    def _follow_workers(self) -> None:
        shares = len(self._team.owners)
        if not self._team.refresh():
            return
        if shares != len(self._team.owners):
            self._staged.clear()
        if self._catalog.tables:
            self._catalog.free_unused()
        devices = list(self._team.devices.values())
        counts = Counter(description for _, description in devices)
        self.device_kind = devices[0][0]
        self.description = ", ".join(
            f"{count} Dask worker{'s' * (count > 1)} on {own}" for own, count in counts.items()
        )

    def _bind(self, text: str, parameters: Parameters) -> Query:
        return checked_bind(
            text, parameters, {key: each.stand_in for key, each in self._catalog.tables.items()}
        )

    def _likely_form(self, table: Table, beside: Iterable[Table]) -> Stored:
        """Before a plan is cut, this guesses how it will read a table, so that the table is packed once."""
        rows = self.limits.rows_read_whole(max(each.rows for each in beside), len(self._team.owners))
        forced = {
            "replicate": table.rows < max(each.rows for each in beside),
            "broadcast": False,
            "shuffle": False,
        }
        return Stored(table.name.casefold(), forced.get(self._join_strategy, table.rows <= rows))

    def _columns_read(self, query: Query) -> dict[Stored, list[str]]:
        scans = [
            each
            for each in all_nodes(query.root)
            if isinstance(each, Scan) and isinstance(each.table, StandIn)
        ]
        columns: dict[Stored, list[str]] = {}
        for scan in scans:
            stored = self._likely_form(scan.table, [each.table for each in scans])
            columns.setdefault(stored, []).extend(column.name for column in scan.columns)
        return columns

    def _staged_plan(self, text: str, parameters: Parameters) -> StagedPlan:
        key = plan_key(text, parameters)
        if key not in self._staged:
            query = self._bind(text, parameters)
            unknown = {
                stored: self._catalog.tables[stored.table].stand_in.unknown(names)
                for stored, names in self._columns_read(query).items()
            }
            self._catalog.load({stored: names for stored, names in unknown.items() if names})
            self._staged[key] = StagedPlan(query, len(self._team.owners), self._join_strategy, self.limits)
            if len(self._staged) > KEPT_PLANS:
                self._staged.popitem(last=False)
        self._staged.move_to_end(key)
        return self._staged[key]

    def _run(self, stages: list[Stage], kernels: bool | None) -> tuple[pa.Table, Reports]:
        last = stages[-1]
        graph, keys = stage_tasks(self._team, stages, self._catalog.locate, kernels)
        merges = last.place is Place.CLIENT
        wanted = [keys[each.stage] for each in last.inputs] if merges else [keys[last]]
        inputs: list[list[Parcel]] = self._team.compute(graph, wanted) if wanted else []
        reports = {label: each for own in inputs for parcel in own for label, each in parcel.reports.items()}
        if merges:
            table, reports[len(stages) - 1, 0] = self.run_fragment(last.fragment, [], {}, inputs, kernels)
            return table, reports
        table, received = concatenated([from_stream(each.data) for each in inputs[0]]), Counter[str]()
        for parcel in inputs[0]:
            received[parcel.sender] += parcel.data.size
        reports[len(stages) - 1, len(inputs[0])] = TaskReport(CLIENT, len(table), received, 0, [], [])
        return table, reports

    def _dry_pipelines(self, stages: list[Stage], kernels: bool) -> dict[int, list[str]]:
        """Of the stages that read only tables. The others' depend on the rows that they get."""
        graph, keys = Graph(), {}
        for number, stage in enumerate(stages):
            if not stage.inputs:
                parts = [self._catalog.locate(each, 0) for each in stage.stored]
                arguments = (
                    stage.fragment,
                    [tuple(part) for part, _ in parts],
                    kernels,
                    *(each for _, each in parts),
                )
                keys[number] = graph.add(
                    self._team.owners[0], tasks.explain_stage, self._team.connection, *arguments
                )
        return dict(zip(keys, self._team.compute(graph, list(keys.values())), strict=True))
