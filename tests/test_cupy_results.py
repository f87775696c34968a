import numpy as np
import pyarrow as pa
import pytest
from support import Pair

import smalti

TABLE = pa.table(
    {"k": pa.array(np.arange(9000) % 50, pa.int16()), "v": np.arange(9000.0), "name": ["a", None] * 4500}
)


def test_results_stay_on_the_gpu(device):
    pair = Pair(device, {"t": TABLE})
    if device == "cpu":
        with pytest.raises(smalti.DeviceError, match="need a GPU"):
            pair.session.sql_to_cupy("select k from t")
        return
    columns = "k, sum(k) s, avg(v) a, k > 3 b, k * 30000::smallint w"
    query = f"select {columns} from t where k > ? group by k order by a desc"
    for each in (pair, Pair("gpu:0*3", {"t": TABLE}, cramped=True)):
        arrays, rows = each.session.sql_to_cupy(query, [1]), each.rows(query, [1])
        assert [array.dtype.name for array in arrays.values()] == [
            "int16",
            "int64",
            "float64",
            "bool",
            "int64",
        ]
        assert list(zip(*(array.get().tolist() for array in arrays.values()), strict=True)) == rows
    assert len(pair.session.sql_to_cupy("select k from t where k > 99")["k"]) == 0
    for column, message in (("name", "leave it out"), ("nullif(k, 3)", "NULLs"), ("k * 1.5", "DOUBLE")):
        with pytest.raises(smalti.QueryError, match=message):
            pair.session.sql_to_cupy(f"select {column} from t")
