"""A distributed query's stages, as `explain` and a result's statistics show them."""

from collections.abc import Mapping, Sequence

from smalti.distributed.parcels import TaskReport
from smalti.distributed.stages import Stage
from smalti.engine.plan.describe import describe
from smalti.engine.plan.nodes import Aggregate, Join, Node, Sort, UnionAll, all_nodes
from smalti.engine.result import PipelineStats

Reports = Mapping[tuple[int, int], TaskReport]


def describe_stages(
    stages: list[Stage], pipelines: Mapping[int, Sequence[str]], reports: Reports
) -> list[str]:
    """`pipelines` has the engine's own account of some stages, as their first task ran them."""
    lines = []
    for number, stage in enumerate(stages):
        notes = [f"read {'all' if each.whole else 'its share'} of {each.table}" for each in stage.stored]
        notes += [
            f"input_{place} is {each.route.value}, from stage {stages.index(each.stage) + 1}"
            for place, each in enumerate(stage.inputs, 1)
        ]
        if number not in pipelines:
            notes += filter(None, map(_describe_step, reversed(all_nodes(stage.query.root))))
        if stage.keys:
            notes.append(
                f"shuffle by {', '.join(describe(stage.query.outputs[key][1]) for key in stage.keys)}"
            )
        notes += [_describe_task(report) for (own, _), report in sorted(reports.items()) if own == number]
        lines.append(f"stage {number + 1}, {stage.place.value}")
        lines += [f"  {line}" for text in (*notes, *pipelines.get(number, ())) for line in text.split("\n")]
    return [line.rstrip() for line in lines]


def _describe_step(node: Node) -> str | None:
    match node:
        case Join():
            return f"{node.kind} join on {describe(node.condition)}"
        case Aggregate():
            return (
                f"group by {', '.join(describe(key) for _, key in node.keys)}" if node.keys else "aggregate"
            )
        case Sort():
            order = [f"sort by {', '.join(describe(key.expression) for key in node.keys)}"] * bool(node.keys)
            return ", ".join(order + [f"keep {node.limit} rows"] * (node.limit is not None))
        case UnionAll():
            return "union"
    return None


def _describe_task(report: TaskReport) -> str:
    received = [f"{size:,} bytes from {sender}" for sender, size in report.received.items()]
    return f"{report.worker}: {'; '.join([f'{report.rows:,} rows out', *received])}"


def pipeline_stats(reports: Reports) -> list[PipelineStats]:
    """Every task's pipelines, after an entry for what it received from other processes."""
    entries = []
    for (number, _), report in sorted(reports.items()):
        if report.received:
            name = f"receive for stage {number + 1}"
            entries.append(
                PipelineStats(name, report.worker, None, 0, 0, 0, 0, 0, 0, 0, dict(report.received))
            )
        entries += report.pipelines
    return entries
