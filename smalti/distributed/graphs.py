"""Turns a query's stages into Dask tasks: one for each stage and share."""

from collections.abc import Callable
from operator import getitem
from typing import Any

from dask.task_spec import DataNode, TaskRef

from smalti.distributed import tasks
from smalti.distributed.shares import Part
from smalti.distributed.stages import Input, Place, Route, Stage, Stored
from smalti.distributed.team import Graph, Team

Locate = Callable[[Stored, int], tuple[Part, TaskRef]]  # a share's part of a table, and its recipe


def stage_tasks(
    team: Team, stages: list[Stage], locate: Locate, kernels: bool | None
) -> tuple[Graph, dict[Stage, list[Any]]]:
    """The graph, and the keys of each stage's tasks. Stages come after their inputs."""
    graph, owners = Graph(), team.owners
    keys: dict[Stage, list[Any]] = {}
    latest: dict[int, Any] = {}

    def parcels(source: Input, share: int) -> list[Any]:
        sent = keys[source.stage]
        if source.route is Route.BY_KEY:  # taken apart where they lie, so that only a worker's own travel
            return [graph.add(owners[n], getitem, TaskRef(key), share) for n, key in enumerate(sent)]
        return sent if source.route is Route.ALL else [sent[share]]

    for number, stage in enumerate(stages):
        own = []
        for share in range({Place.EVERY_WORKER: len(owners), Place.ONE_WORKER: 1}.get(stage.place, 0)):
            parts = [locate(each, share) for each in stage.stored]
            inputs = [parcels(each, share) for each in stage.inputs]
            work = tasks.Work(
                team.connection,
                stage.fragment,
                [(part.table, part.start, part.stop) for part, _ in parts],
                [len(each) for each in inputs],
                stage.keys,
                len(owners),
                (number, share),
                kernels,
            )
            # A share's stages run in turn. Of two that were ready, an idle worker might steal one.
            waits = [key for each in inputs for key in each] + ([latest[share]] if share in latest else [])
            arguments = [DataNode(None, work), *(recipe for _, recipe in parts), *map(TaskRef, waits)]
            latest[share] = graph.add(owners[share], tasks.run_stage, *arguments)
            own.append(latest[share])
        keys[stage] = own
    return graph, keys
