"""A query kernel written by hand from block primitives. It runs on the CPU and on a GPU.

    select sum(price) from sales where quantity < 25 and item in (the cheap items)

Run it with `python examples/own_kernel.py [cpu|gpu]`.
"""

import sys

import numpy as np

from smalti.operators.block.aggregate import add, plus, reduce_into
from smalti.operators.block.bitmap import bitmap_words, probe_bitmap, set_bit
from smalti.operators.block.filter import filter_range
from smalti.operators.block.load import load_tile, locate, unpack, valid_rows
from smalti.operators.block.pack import pack_column
from smalti.operators.targets import Kernel
from smalti.operators.targets.cpu import cpu_target
from smalti.operators.targets.discovery import cuda_target
from smalti.operators.targets.intrinsics import my_rows, my_tiles, next_row, survivors

ITEM_BITS, QUANTITY_BITS, PRICE_BITS = 14, 6, 20
SEGMENT_TILES = 64


@Kernel
def mark_cheap_items(worker, items, costs, cheap):
    for item in my_rows(worker, items):
        if costs[item] < 10:
            set_bit(cheap, item)


@Kernel
def sum_prices(worker, rows, item, quantity, price, cheap, total):
    mine = 0
    for tile in my_tiles(worker, rows):
        place = locate(tile, SEGMENT_TILES)
        live = valid_rows(worker, rows, tile)
        live = probe_bitmap(load_tile(item, ITEM_BITS, place), live, cheap)
        live = filter_range(load_tile(quantity, QUANTITY_BITS, place), live, (0, 25))
        prices = load_tile(price, PRICE_BITS, place)
        cursor = survivors(live)
        while cursor:
            row, cursor = next_row(live, cursor)
            mine += unpack(prices, row)
    reduce_into(total, 0, mine, plus, add)


def run(target, rows=1_000_003):
    """The kernels' answer, and NumPy's."""
    xp, random = target.xp, np.random.default_rng(0)
    widths = ITEM_BITS, QUANTITY_BITS, PRICE_BITS
    item, quantity, price = columns = [random.integers(0, 2**width, rows) for width in widths]
    costs = random.integers(0, 100, 2**ITEM_BITS)
    packed = [
        pack_column(target, codes, width, SEGMENT_TILES) for codes, width in zip(columns, widths, strict=True)
    ]

    cheap, total = xp.zeros(bitmap_words(len(costs)), np.uint32), xp.zeros(1, np.int64)
    target.launch(mark_cheap_items, [len(costs), xp.asarray(costs), cheap], len(costs))
    target.launch(sum_prices, [rows, *(column.addresses for column in packed), cheap, total], rows)
    return int(total[0]), int(price[(quantity < 25) & (costs[item] < 10)].sum())


if __name__ == "__main__":
    print("kernel: {}, NumPy: {}".format(*run(cuda_target(0) if sys.argv[1:] == ["gpu"] else cpu_target())))
