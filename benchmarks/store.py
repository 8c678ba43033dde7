"""Pass rate by distribution and step over 5 million trajectories: the store's view against one Parquet file.

The store is written as runs write it, a part for each step of 1,024 rollouts, and measured before and after compaction.
"""

import statistics
import subprocess
import tempfile
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from measuring import DEEPCODER, footprint, report, timed

from deepcoder.stores.query import publish_views
from deepcoder.stores.schema import TABLES
from deepcoder.stores.workspace import Workspace

ROWS, PART = 5_000_000, 1024
QUERY = "SELECT distribution, step, avg((status = 'passed')::INT) FROM {} GROUP BY ALL"


def fill(workspace: Workspace) -> set[str]:
    rng, schema, names = np.random.default_rng(0), TABLES["trajectories"], set()
    texts = pa.array([rng.bytes(100).hex() for _ in range(PART)])
    for number in range(-(-ROWS // PART)):
        names.add(artifact := f"grpo-{number // 400}")
        columns = {
            "id": [f"{artifact}-{number}-{row}" for row in range(PART)],
            "step": np.full(PART, number % 400),
            "distribution": pa.array(list("abcdefgh")).take(rng.integers(8, size=PART)),
            "status": pa.array(["passed", "wrong_answer", "timeout"]).take(rng.integers(3, size=PART)),
            "completion": texts,
        }
        table = pa.table([columns.get(field.name, pa.nulls(PART, field.type)) for field in schema], schema=schema)
        pq.write_table(
            table, workspace.parts.path("trajectories", f"{artifact}.{number % 400:07d}"), compression="zstd"
        )
    return names


def seconds(database: Path | str, source: str) -> float:
    def once() -> None:
        with duckdb.connect(database) as connection:
            connection.sql(QUERY.format(source)).fetchall()

    return statistics.median(timed(once)[0] for _ in range(5))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        workspace, single = Workspace.open(folder, create=True), Path(folder, "single.parquet")
        names, database = fill(workspace), Path(folder, "deepcoder.duckdb")
        publish_views(workspace)
        scattered = seconds(database, "trajectories")
        workspace.parts.compact(names)
        publish_views(workspace)
        with duckdb.connect(database) as connection:
            connection.execute(f"COPY trajectories TO '{single}' (COMPRESSION zstd)")
        baseline, ours = seconds(":memory:", f"'{single}'"), seconds(database, "trajectories")
        command = [DEEPCODER, "sql", QUERY.format("trajectories"), "--workspace", folder]
        _, peak = footprint(command, stdout=subprocess.DEVNULL)
    report(baseline_seconds=baseline, peak_gb=peak, ratio_before_compaction=scattered / baseline, ratio=ours / baseline)


if __name__ == "__main__":
    main()
