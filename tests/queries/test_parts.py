import json

import pyarrow as pa
from click.testing import CliRunner

from smalti.cli import main
from smalti.queries.parts import check_by_parts
from smalti.queries.reference import Outcome
from smalti.queries.suites import read_queries
from smalti.ssb_data.generator import generate


def test_answers_equal_the_sums_over_parts(device):
    options = f"ssb run q1.1 q2.1 --sf 0.4 --parts 2 --devices {device} --format json"
    result = CliRunner().invoke(main, options.split())
    assert [query["check"] for query in json.loads(result.stdout)["queries"]] == ["same", "same"]


def test_a_wrong_sum_is_found(device):
    wrong = {"q1.1": pa.table({"revenue": pa.array([1], pa.decimal128(38, 0))})}
    verdicts = check_by_parts(
        generate(0.01), read_queries("ssb", ["q1.1"]), wrong, 2, device, lambda *_: None
    )
    assert verdicts["q1.1"].outcome is Outcome.DIFFERENT
