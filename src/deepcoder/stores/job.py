"""What a stage function receives."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from deepcoder.config import Config
from deepcoder.records import Checkpoint, Problem, Split, digest
from deepcoder.stores.artifacts import WORK, Artifact, folder_for
from deepcoder.stores.problems import read_problems
from deepcoder.stores.workspace import Workspace


@dataclass(frozen=True)
class Job:
    """A stage function takes a job, fills `out`, and may return a summary that JSON can hold.

    `config`, `options`, `out`, `model_path`, `inputs[...].path` and `problems()` are for users' stages too.
    """

    stage: str
    run: str
    config: Config
    workspace: Workspace
    id: str = ""
    model: Checkpoint | None = None
    inputs: dict[str, Artifact] = field(default_factory=dict)
    arguments: dict[str, Any] = field(default_factory=dict)
    deadline: float | None = None
    share: tuple[int, int] | None = None  # this replica's number, and how many divide the shards

    @property
    def out(self) -> Path:
        return folder_for(self.workspace, self.id)

    @property
    def work(self) -> Path:
        return self.out / WORK

    @property
    def options(self) -> dict[str, Any]:
        return dict(getattr(self.config, self.stage).options)

    @property
    def checkpoint(self) -> Checkpoint:
        assert self.model, f"{self.stage} takes no model"
        return self.model

    @property
    def model_path(self) -> Path:
        return self.workspace.root / self.checkpoint.path

    def problems(self, split: Split = "train") -> list[Problem]:
        """The split's kept problems that have tests, in a fixed shuffled order."""
        kept = (p for p in read_problems(self.inputs["prepare"].path) if p.set_aside is None and p.test_count)
        kept = (p for p in kept if p.split == "test" or "duplicate" not in p.marks)  # such twins serve SFT alone
        return sorted((p for p in kept if p.split == split), key=lambda problem: digest(problem.id))

    def overdue(self) -> bool:
        return self.deadline is not None and time.time() > self.deadline

    def part(self, step: int, kind: str = "") -> str:
        return f"{self.id}.{kind}.{step:07d}" if kind else f"{self.id}.{step:07d}"

    def record(self, table: str, step: int, rows: Iterable[dict[str, Any]], kind: str = "") -> None:
        """Add rows to the store. Recording the same kind of rows for a step again replaces them."""
        now = datetime.now(UTC).replace(tzinfo=None)
        common = {"run": self.run, "stage": self.stage, "step": step, "artifact": self.id, "created_at": now}
        self.workspace.parts.write(table, self.part(step, kind), (common | row for row in rows))
