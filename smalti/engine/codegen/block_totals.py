"""Keeps a few groups' accumulators in each block's shared memory, and hands them in when the scan ends."""

from smalti.engine.codegen.measures import Accumulator
from smalti.engine.codegen.pipeline import Pipeline
from smalti.operators.block import aggregate
from smalti.operators.targets.intrinsics import LANES, advance, block_scratch


def block_replicas_for(slots: int, accumulators: list[Accumulator], most_words: int) -> int:
    """How many replicas a block would keep; none if the accumulators had better stay in main memory."""
    words = slots * len(accumulators)
    if any(accumulator.update is aggregate.add_float for accumulator in accumulators):
        return LANES * (words * LANES <= most_words)  # lanes that add a float to one word retry in turn
    return aggregate.block_replicas(words, most_words // 3) if 0 < words <= most_words else 0


def update_in_block(
    pipeline: Pipeline, accumulators: list[Accumulator], slot: str, slots: int, replicas: int, totals: str
) -> None:
    """`totals` is the parameter for the words in main memory, a slot's after one another."""
    writer, width = pipeline.writer, len(accumulators)
    pipeline.scratch_words = 2 * slots * width * replicas
    count, copies = writer.argument("slots", slots), writer.argument("block_replicas", replicas)
    with writer.writing(pipeline.setup):
        zeroed = writer.call(
            aggregate.block_totals, writer.call(block_scratch, 0), f"{count} * {width} * {copies}"
        )
        own = writer.let("block_totals", zeroed)
        mine, private = writer.let_many(
            ("my_totals", "private"), writer.call(aggregate.my_block_replica, "worker", own, copies)
        )
    group = writer.let("group", writer.call(advance, mine, f"{slot} * {width} * {copies}"))
    for index, accumulator in enumerate(accumulators):
        update = aggregate.add_in_halves if accumulator.update is aggregate.add else accumulator.update
        writer.do(writer.call(update, group, f"{index} * {copies}", accumulator.word, private))
        with writer.writing(pipeline.ending):
            functions = writer.refer(accumulator.combine), writer.refer(accumulator.update)
            writer.do(
                writer.call(
                    aggregate.hand_in, totals, own, f"({index}, {count}, {width})", copies, *functions
                )
            )
