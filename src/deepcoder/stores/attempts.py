"""A name points at its newest attempt. An earlier attempt keeps its scores and its decision as `NAME@N`, for good.

Whoever shows a run's result reads it through the functions here.
"""

import time
from collections.abc import Collection
from dataclasses import replace
from itertools import count
from typing import Any

import pyarrow.parquet as pq

from deepcoder.stores import artifacts, champions
from deepcoder.stores.files import point
from deepcoder.stores.query import rows
from deepcoder.stores.runs import Run, load_run, run_folder, save_run
from deepcoder.stores.workspace import Workspace

ROLLED_BACK = "rolled back"
_RESULTS = {"evaluate": "evaluations", "promote": "promotions"}  # the table that each stage fills
Row = dict[str, Any]


def _part(workspace: Workspace, table: str, name: str) -> list[Row]:
    path = workspace.parts.path(table, name)
    if not path.exists():
        return []
    with path.open("rb") as content, pq.ParquetFile(content) as file:
        return list(file.read(use_threads=False).to_pylist())


def keep_on_record(workspace: Workspace, earlier: Run) -> bool:
    """Returns whether the attempt got far enough to have anything to keep. It is safe to repeat after a crash."""
    if earlier.state != "completed" and earlier.stages.keys().isdisjoint(_RESULTS):
        return False
    name = f"{earlier.name}@{earlier.attempt}"
    if load_run(workspace, name) is None:
        for table in _RESULTS.values():
            copied = [row | {"run": name} for row in _part(workspace, table, f"run.{earlier.name}")]
            workspace.parts.write(table, f"run.{name}", copied)
        state = "completed" if earlier.state == "completed" or earlier.decision else "abandoned"
        save_run(workspace, replace(earlier, name=name, state=state))
        for label, artifact in earlier.stages.items():
            point(run_folder(workspace, name) / label, artifacts.folder_for(workspace, artifact))
    return True


def begin_again(workspace: Workspace, run: Run, earlier: Run, still_true: Collection[str] = ()) -> None:
    """Make `run` the attempt that follows `earlier`. Of its stages, only those that are `still_true` stay."""
    run.attempt = earlier.attempt
    if keep_on_record(workspace, earlier):
        run.attempt, run.started = earlier.attempt + 1, time.time()
    for stage, table in _RESULTS.items():
        if stage not in still_true:
            workspace.parts.write(table, f"run.{run.name}", [])
    folder = run_folder(workspace, run.name)
    for label in (*(earlier.stages.keys() - set(still_true)), "report.html"):
        (folder / label).unlink(missing_ok=True)
    run.stages = {label: artifact for label, artifact in run.stages.items() if label in still_true}
    run.candidate = run.candidate if "evaluate" in still_true else None
    run.decision = None


def evaluations_named(workspace: Workspace, name: str) -> list[Row]:
    return rows(workspace, "SELECT * FROM {evaluations} WHERE run = ? AND distribution = 'all'", name)


def set_evaluations_aside(workspace: Workspace, name: str, parts: Collection[str]) -> None:
    """The same for the scores of `deepcoder eval`, which have a name and no run."""
    earlier = next(each for number in count(1) if not evaluations_named(workspace, each := f"{name}@{number}"))
    copied = [row | {"run": earlier} for part in parts for row in _part(workspace, "evaluations", part)]
    workspace.parts.write("evaluations", f"run.{earlier}", copied)
    for part in parts:
        workspace.parts.path("evaluations", part).unlink(missing_ok=True)


def decision_word(workspace: Workspace, run: Run) -> str | None:
    is_undone = run.decision == "promoted" and run.candidate and run.candidate.id in champions.rolled_back(workspace)
    return ROLLED_BACK if is_undone else run.decision


def decision_of(workspace: Workspace, run: Run) -> Row | None:
    """Its row of `promotions`, with the decision as it stands today."""
    found = rows(workspace, "SELECT * FROM {promotions} WHERE run = ?", run.name) if run.decision else []
    if found and decision_word(workspace, run) == ROLLED_BACK:
        return found[0] | {"decision": ROLLED_BACK, "reason": "it passed the gate, but is no longer the champion"}
    return found[0] if found else None
