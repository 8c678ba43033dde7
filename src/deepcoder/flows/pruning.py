"""Keeps a workspace's disk use bounded."""

import shutil
from pathlib import Path

from deepcoder.errors import DeepcoderError
from deepcoder.flows.nights import last_sound
from deepcoder.stores import artifacts, champions
from deepcoder.stores.files import PENDING, folder_bytes
from deepcoder.stores.query import publish_views
from deepcoder.stores.runs import all_runs
from deepcoder.stores.workspace import Workspace


def prunable(workspace: Workspace, keep: int) -> list[Path]:
    """Model folders that neither the latest `keep` runs, nor the next night, nor a rollback needs."""
    if champions.current(workspace) is None and any(workspace.root.glob("champions/[0-9]*")):
        raise DeepcoderError(
            f"the link {workspace.root / 'champion'} is missing or broken, so no champion is safe to remove; "
            "point it at its folder in champions/ with `ln -sfn`"
        )
    runs = all_runs(workspace)
    recent = runs[len(runs) - min(keep, len(runs)) :]
    needed = {key for run in recent for key in run.stages.values()}
    models = [model for run in recent for model in (run.start, run.base)]
    unfinished = set()
    for series in {run.series for run in runs}:
        members = [run for run in runs if run.series == series]
        last, parent = members[-1], last_sound(workspace, members)
        models += [parent.candidate, parent.base] if parent and parent.candidate else []
        # The next night takes its curriculum from here, even if the model was rejected.
        needed |= {run.stages.get("grpo", "") for run in [run for run in members if run.state == "completed"][-1:]}
        if last.state not in ("completed", "abandoned"):
            needed, models = needed | {*last.stages.values(), *last.inherited.values()}, [*models, last.start]
            unfinished.add(series)
    kept = {(workspace.root / model.path).resolve() for model in models}
    kept |= {reign.folder for reign in (champions.current(workspace), champions.predecessor(workspace)) if reign}
    found = [folder for folder in workspace.root.glob("champions/*") if folder.is_dir() and folder not in kept]
    for folder in workspace.root.glob("artifacts/*"):
        if (folder / artifacts.MANIFEST).exists():
            spare = (folder / "model").exists() and folder.name not in needed and folder / "model" not in kept
        else:
            spare = not unfinished and (folder / artifacts.WORK / "checkpoints").exists()
        found += [folder] * spare
    return sorted(found)


def prune(workspace: Workspace, keep: int) -> int:
    """Returns the bytes freed. Trajectories and every other row of the store stay."""
    workspace.parts.compact({artifact.id for artifact in artifacts.finished(workspace)})
    publish_views(workspace)
    freed = 0
    for folder in prunable(workspace, keep):
        freed += folder_bytes(folder)
        artifacts.remove(folder)
    for link in workspace.root.glob("runs/*/*"):
        if link.is_symlink() and not link.exists():
            link.unlink()
    for leftover in workspace.root.rglob(f".*{PENDING}"):
        leftover.unlink(missing_ok=True)
    shutil.rmtree(workspace.root / "cache" / "spill", ignore_errors=True)
    return freed
