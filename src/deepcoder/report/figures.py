"""Gathers the figures that both the report and the viewer show."""

from collections import Counter
from itertools import product
from typing import Any

from deepcoder.report import charts
from deepcoder.report.gaming.audit import Audit
from deepcoder.report.summary import rate, summarize_run
from deepcoder.stores.artifacts import MANIFEST, folder_for
from deepcoder.stores.attempts import decision_word
from deepcoder.stores.index import StoreIndex
from deepcoder.stores.query import rows
from deepcoder.stores.runs import Run, all_runs
from deepcoder.stores.workspace import Workspace

_ORDER = "list_position(['base', 'start', 'sft', 'dpo', 'grpo'], stage)"
_CURVES = {
    ("grpo", "reward"): "GRPO: mean reward",
    ("grpo", "validation/pass_at_1"): "GRPO: pass@1 on validation",
    ("grpo", "no_signal_share"): "GRPO: share of groups without signal",
    ("grpo", "reply_tokens"): "GRPO: reply length in tokens",
    ("grpo", "sampled_entropy"): "GRPO: entropy",
    ("sft", "loss"): "SFT: loss",
    ("dpo", "loss"): "DPO: loss",
}
_TOTALS = """
    SELECT e.run, e.checkpoint, e.split, e.pass_at_1, e.ci_low, e.ci_high, p.difference
    FROM {evaluations} e LEFT JOIN {promotions} p USING (run) WHERE e.distribution = 'all'"""


def stages_so_far(index: StoreIndex, run: Run) -> dict[str, str]:
    """The artifact of each stage. A run records only finished ones, so the store tells of the one under way."""
    stages = dict(run.stages)
    if run.state == "completed":
        return stages
    started = {step.artifact for step in index.steps if step.run == run.name}
    started |= {artifact for artifact, metrics in index.metrics.items() if metrics[-1]["run"] == run.name}
    folders = [folder_for(index.workspace, artifact) for artifact in started]
    unfinished = [folder for folder in folders if folder.is_dir() and not (folder / MANIFEST).exists()]
    for folder in sorted(unfinished, key=lambda folder: folder.stat().st_mtime):
        stage = folder.name.partition("-")[0]
        if stage not in run.finished:
            stages[stage] = folder.name
    return stages


def artifacts_of(index: StoreIndex, run: Run) -> set[str]:
    """Every artifact whose rollouts the run sampled, or reused from another run."""
    scored = rows(index.workspace, "SELECT DISTINCT artifact FROM {evaluations} WHERE run = ?", run.name)
    sampled = {step.artifact for step in index.steps if step.run == run.name}
    return {*stages_so_far(index, run).values(), *sampled, *(row["artifact"] for row in scored)}


def run_figures(index: StoreIndex, run: Run) -> dict[str, Any]:
    stages = stages_so_far(index, run)
    curves = {}
    for (stage, name), title in _CURVES.items():
        if points := [row for row in index.metrics.get(stages.get(stage, ""), ()) if row["name"] == name]:
            curves[title] = charts.curve(points)
    logged = {row["name"] for row in index.metrics.get(stages.get("grpo", ""), ())}
    weights = [row for artifact in stages.values() for row in index.curriculum.get(artifact, ())]
    return _scores(index.workspace, run) | {
        "summary": summarize_run(index.workspace, run),
        "decision": decision_word(index.workspace, run),
        "curves": curves,
        "warnings": sorted(name.removeprefix("warning/") for name in logged if name.startswith("warning/")),
        "weights": len({row["step"] for row in weights}) > 1 and charts.weights(weights),
    }


def _scores(workspace: Workspace, run: Run) -> dict[str, Any]:
    scores = rows(workspace, f"SELECT * FROM {{evaluations}} WHERE run = ? ORDER BY {_ORDER}, distribution", run.name)
    totals = [row | {"label": row["stage"]} for row in scores if row["distribution"] == "all"]
    split = min((row["split"] for row in scores if row["split"] != "guard"), default="")
    by_distribution: dict[str, dict[str, Any]] = {}
    for row in scores:
        if row["split"] == split and row["distribution"] != "all":
            by_distribution.setdefault(row["distribution"], {"problems": row["problems"]})[row["stage"]] = rate(row)
    return {
        "chart": totals and charts.scores(totals),
        "stages": list(dict.fromkeys(row["stage"] for row in scores)),
        "split": split,
        "by_distribution": by_distribution,
    }


def history_figures(workspace: Workspace) -> dict[str, Any]:
    """The score of each run's candidate, which need not be the model of its last stage."""
    totals, history = {(row["run"], row["checkpoint"], row["split"]): row for row in rows(workspace, _TOTALS)}, []
    for run, split in product(all_runs(workspace), ("validation", "test")):
        if run.candidate and (row := totals.get((run.name, run.candidate.id, split))):
            history.append(row | {"label": run.name, "rate": rate(row), "decision": decision_word(workspace, run)})
    return {
        "rows": [row for row in history if row["split"] == "validation"],
        "chart": len({row["run"] for row in history}) > 1 and charts.scores(history),
    }


def gaming_figures(audit: Audit, artifacts: set[str] | None, most_replies: int) -> dict[str, Any]:
    """Of the suspected replies, it lists one for each problem and sign."""
    suspects = audit.suspects(artifacts)
    replies = [suspect for suspect in suspects if suspect.trajectory_id]
    alike = Counter((suspect.problem_id, suspect.sign) for suspect in replies)
    newest = {(suspect.problem_id, suspect.sign): suspect for suspect in reversed(replies)}
    checked, passed = audit.coverage(artifacts)
    return {
        "stages": [suspect for suspect in suspects if not suspect.trajectory_id],
        "signs": Counter(suspect.sign for suspect in replies).most_common(),
        "replies": [(newest[key], count) for key, count in alike.most_common(most_replies)],
        "unlisted": max(0, len(alike) - most_replies),
        "suspected": len(replies),
        "checked": checked,
        "passed": passed,
    }
