"""A large Parquet file in a store is fetched by its column chunks."""

import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from benchmarks.object_store import relay
from scripts import stores
from tests.data.reading import read
from tests.stores.support import put


@pytest.mark.server
def test_only_wanted_columns_are_fetched_and_in_few_requests(servers, reach):
    values, rows = np.random.default_rng(0).normal(size=(6, 300_000)), 300_000
    vectors = pa.FixedSizeListArray.from_arrays(values[:2].T.ravel(), 2)
    columns = {"a.b": values[2], "skipped": values[3], "v": vectors, "also": values[4], "label": values[5]}
    pq.write_table(pa.table(columns), content := io.BytesIO(), row_group_size=rows // 2)
    with relay(servers("s3").port, delay=0) as counter:
        path = put(f"{reach(stores.s3_at(counter.port))}/rows.parquet", content.getvalue())
        counter.take_traffic()
        found = read(path, workers=2, features="a.b,v")
        traffic = counter.take_traffic()
    np.testing.assert_array_equal(np.c_[found.X, found.y], values[[2, 0, 1, 5]].T)
    assert traffic.bytes_down < 0.8 * content.tell() and traffic.requests < 20
