"""Judges stored replies again, and traces what each flipped verdict was used for."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from deepcoder import progress
from deepcoder.config import JudgeConfig
from deepcoder.judge import Judge
from deepcoder.judge.pool import judge_version
from deepcoder.records import Suite, Verdict, digest
from deepcoder.rollout.feedback import training_suite
from deepcoder.stores import artifacts
from deepcoder.stores.query import rows, stream
from deepcoder.stores.workspace import Workspace


@dataclass(frozen=True)
class Regraded:
    judged: int
    flips: list[dict[str, Any]]


_FLIPS = """
    SELECT t.id, t.problem_id, t.status AS was, r.status AS now, t.stage, t.artifact,
           list(DISTINCT p.artifact) FILTER (p.artifact IS NOT NULL) AS trained_by,
           list(DISTINCT p.chosen_id || ' over ' || p.rejected_id) FILTER (p.artifact IS NOT NULL) AS pairs
    FROM {regrades} r JOIN {trajectories} t ON t.id = r.trajectory_id
    LEFT JOIN {pairs} p ON t.id IN (p.chosen_id, p.rejected_id)
    WHERE r.flipped AND r.judge_version = ? AND t.run = coalesce(?, t.run) GROUP BY ALL ORDER BY t.id"""
_STORED = """
    SELECT id, completion, reasoning_opened, status, suite_key, repairable, longest_tests FROM {raw_trajectories}
    WHERE artifact = ? ORDER BY suite_key, id"""


def regrade(workspace: Workspace, config: JudgeConfig, run: str | None) -> Regraded:
    """Judge stored replies again. The new verdicts go to `regrades`, and the old ones stay where they are."""
    version, done = judge_version(config), 0
    query = "SELECT artifact, count(*) AS replies FROM {trajectories} WHERE run = coalesce(?, run) GROUP BY ALL"
    sources = rows(workspace, query, run)
    total = sum(source["replies"] for source in sources)

    @lru_cache(maxsize=4)
    def suite(key: str, repairable: bool, longest_tests: int | None) -> Suite:
        return training_suite(workspace.suites.get(key), repairable, longest_tests)

    def verdicts(judge: Judge, artifact: str) -> Iterator[dict[str, Any]]:
        waiting: deque[tuple[dict[str, Any], Future[Verdict]]] = deque()
        for row in stream(workspace, _STORED, [artifact]):
            tests = suite(row["suite_key"], row["repairable"], row["longest_tests"])
            waiting.append((row, judge.submit(tests, row["completion"], row["reasoning_opened"])))
            if len(waiting) > 16 * judge.workers:
                yield result(*waiting.popleft())
        yield from (result(*item) for item in waiting)

    def result(row: dict[str, Any], future: Future[Verdict]) -> dict[str, Any]:
        nonlocal done
        verdict, done = future.result(), done + 1
        progress.advance("regrading", done, total)
        return {
            "trajectory_id": row["id"],
            "judge_version": version,
            "status": verdict.status,
            "reward": verdict.reward,
            "old_status": row["status"],
            "flipped": verdict.reward is not None and (verdict.status == "passed") != (row["status"] == "passed"),
            "created_at": datetime.now(UTC).replace(tzinfo=None),
        }

    with Judge(config) as judge:
        for source in sources:
            workspace.parts.write(
                "regrades", f"regrade.{digest(version, source['artifact'])}", verdicts(judge, source["artifact"])
            )
    flips = rows(workspace, _FLIPS, version, run)
    sweeps = [artifact for artifact in artifacts.finished(workspace, "sft") if artifact.identity.get("experience")]
    for flip in flips:
        direct = [flip["artifact"]] if flip["stage"] == "grpo" else []
        tuned = [a.id for a in sweeps if flip["was"] == "passed" and flip["artifact"] in a.identity["experience"]]
        flip["trained_by"] = [*direct, *(flip["trained_by"] or ()), *tuned]
    return Regraded(total, flips)
