"""Commands that make and change models."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from deepcoder.cli.display import err, out, showing_progress, table
from deepcoder.cli.options import (
    DEFAULT_WORKSPACE,
    ConfigArgument,
    ConfigSource,
    Overrides,
    WorkspacePath,
    opened,
    overridden,
)

if TYPE_CHECKING:
    from deepcoder.records import Problem
    from deepcoder.stores.workspace import Workspace

Stage = Literal["prepare", "sft", "sweep", "curriculum", "dpo", "grpo", "evaluate", "promote"]


def run(
    config: ConfigArgument,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="The run's name. By default the config's.")
    ] = None,
    resume: Annotated[
        bool, typer.Option("--continue", help="Train on from the last candidate that was not rejected.")
    ] = False,
    overrides: Overrides = None,
    until: Annotated[Stage | None, typer.Option(help="Stop after this stage.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the plan, and do nothing.")] = False,
    workspace: WorkspacePath = DEFAULT_WORKSPACE,
) -> None:
    """Run or resume the pipeline. Finished stages are reused."""
    from deepcoder.presets import load_config

    settings = load_config(config, overrides or ())
    if dry_run:
        from deepcoder.operations.plan import plan

        return out("\n".join(plan(settings, until)))
    from deepcoder.flows.local import run_flow

    space = opened(workspace, create=True)
    try:
        with showing_progress():
            name = run_flow(space, config=config, name=name, continue_training=resume, overrides=overrides, until=until)
    except KeyboardInterrupt:
        err("interrupted; the same command resumes")
        raise typer.Exit(130) from None
    _print_ending(space, workspace, name)


def _print_ending(workspace: "Workspace", typed: Path, name: str) -> None:
    from deepcoder.report.summary import summarize_run
    from deepcoder.stores.champions import current
    from deepcoder.stores.runs import load_run

    finished = load_run(workspace, name)
    assert finished
    summary, champion = summarize_run(workspace, finished), current(workspace)
    out()
    table(summary.header, summary.table)
    out(f"\n{summary.decision}\n" if summary.decision else "")
    if champion:
        out(f"champion:   {typed / 'champion'} ({champion.model.lineage[-1]})")
    if (
        finished.state == "completed"
        and finished.candidate
        and not (champion and champion.model.id == finished.candidate.id)
    ):
        out(f"candidate:  {typed / finished.candidate.path}")
    out(f"report:     {typed / 'runs' / name / 'report.html'}")
    place = "" if typed == DEFAULT_WORKSPACE else f" --workspace {shlex.quote(str(typed))}"
    query = "SELECT stage, distribution, avg(reward) FROM trajectories GROUP BY ALL ORDER BY ALL"
    out(f'try:        deepcoder sql "{query}"{place}')


def prepare(
    sources: Annotated[
        list[str],
        typer.Argument(metavar="SOURCE", help="Files, folders, OWNER/NAME[:SUBSET][@REVISION], or starter."),
    ],
    train_size: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Keep at most this many training problems.")
    ] = None,
    test_size: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Keep at most this many test problems.")
    ] = None,
    config: ConfigSource = None,
    overrides: Overrides = None,
    workspace: WorkspacePath = DEFAULT_WORKSPACE,
) -> None:
    """Read and audit problems, and fill the `problems` view."""
    from deepcoder.config import SourceConfig
    from deepcoder.operations import standalone
    from deepcoder.presets import load_config
    from deepcoder.problems.audit import WEAK
    from deepcoder.problems.stage import PrepareSummary
    from deepcoder.stores.problems import read_problems

    changes = overridden(overrides, {"prepare.train_size": train_size, "prepare.test_size": test_size})
    settings = load_config(config, changes)
    # A source that the config describes keeps its column mapping and name.
    described = {source.path: source for source in settings.prepare.sources}
    chosen = [described.get(path) or SourceConfig(path=path) for path in sources]
    settings = settings.model_copy(update={"prepare": settings.prepare.model_copy(update={"sources": chosen})})
    space = opened(workspace, create=True)
    with space.writing("prepare"), showing_progress():
        prepared = standalone.prepare(space, settings)
    for line in islice(_faults(read_problems(prepared.path)), 10):
        err(line)
    counts: dict[tuple[str, str], dict[str, int]] = defaultdict(dict)
    for source, reason, split, count in PrepareSummary.of(prepared).counts:
        counts[source, reason][split] = count
    splits = ("train", "validation", "test", *("guard", "rehearsal") * bool(settings.prepare.guard))
    ordered = sorted(counts, key=lambda key: (key[0], key[1] != "kept", key[1]))
    table(("source", "outcome", *splits), ([*key, *(counts[key].get(split, 0) for split in splits)] for key in ordered))
    kept = (problem for problem in read_problems(prepared.path) if not problem.set_aside)
    marks = Counter(mark for problem in kept for mark in problem.marks)
    out(f"kept problems with weak tests: {', '.join(f'{marks[mark]} {mark}' for mark in WEAK)}")


def _faults(problems: Iterable["Problem"]) -> Iterator[str]:
    """The rows that were set aside for something that the user can mend."""
    for problem in problems:
        if problem.set_aside in ("malformed", "broken_tests"):
            yield f"set aside {problem.location}: {problem.detail}"
        elif problem.set_aside == "reference_fails" and "ModuleNotFoundError" in problem.detail:
            yield f"set aside {problem.location}: its reference: {problem.detail}; see judge.python and judge.paths"


def evaluate(
    model: Annotated[
        str, typer.Option("--model", metavar="MODEL", help="A folder, a Hub model, or the name that the server knows.")
    ],
    base_url: Annotated[
        str | None, typer.Option(metavar="URL", help="An OpenAI-compatible server, ending in /v1.")
    ] = None,
    split: Annotated[
        Literal["train", "validation", "test", "guard"], typer.Option(help="The problems to use.")
    ] = "test",
    max_examples: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Use at most this many problems.")
    ] = None,
    config: ConfigSource = None,
    overrides: Overrides = None,
    workspace: WorkspacePath = DEFAULT_WORKSPACE,
) -> None:
    """Score a model. Without --config, on the problems used last here, and with the prompt that it was trained with."""
    from deepcoder.operations import recorded_settings, standalone
    from deepcoder.presets import load_config
    from deepcoder.report.summary import rate
    from deepcoder.stores.problems import problems_in_use

    space = opened(workspace, create=True)
    data = None if config else problems_in_use(space)
    saved = config or recorded_settings.for_scoring(space, model, data, load_config().for_the_record())
    settings = load_config(saved, overridden(overrides, {"evaluate.max_problems": max_examples}))
    with space.writing("eval"), showing_progress():
        if data is None or any(change.lstrip().startswith("prepare.") for change in overrides or ()):
            data = standalone.prepare(space, settings)
        rows = standalone.evaluate(space, settings, data, model, base_url, split)
    ks = [k for k, _ in rows[0]["pass_at_k"][1:]] if rows else []
    table(
        ("distribution", "problems", "pass@1", *(f"pass@{k}" for k in ks), "cut off"),
        (
            [
                row["distribution"],
                row["problems"],
                rate(row),
                *(f"{dict(row['pass_at_k']).get(k, 0):.1%}" for k in ks),
                f"{row['truncated_share']:.0%}",
            ]
            for row in rows
        ),
    )


def serve(
    port: Annotated[
        int, typer.Option(min=1, max=65535, metavar="N", help="For the Prefect server on loopback.")
    ] = 4200,
    config: Annotated[
        str, typer.Option(metavar="PRESET_OR_FILE", help="What the deployments run by default.")
    ] = "starter",
    overrides: Overrides = None,
    workspace: WorkspacePath = DEFAULT_WORKSPACE,
) -> None:
    """Serve the `default` and `nightly` deployments. Starts a Prefect server unless PREFECT_API_URL names one."""
    from deepcoder.flows.local import serve_flow
    from deepcoder.presets import load_config, preset_names

    settings = load_config(config, overrides or ())
    source = config if config in preset_names() else str(Path(config).expanduser().resolve())
    with showing_progress():
        serve_flow(opened(workspace, create=True), port, settings, {"config": source, "overrides": overrides})


def join(
    rank: Annotated[
        int, typer.Option(min=1, metavar="N", help="This machine's number. The one that runs the flow is 0.")
    ],
    workspace: WorkspacePath = DEFAULT_WORKSPACE,
) -> None:
    """Lend this machine's GPUs to the trainers of a shared workspace, until stopped."""
    from deepcoder.tasks import machines

    with showing_progress():
        machines.join(opened(workspace, create=True), rank)


def rollback(workspace: WorkspacePath = DEFAULT_WORKSPACE) -> None:
    """Restore the champion before this one."""
    from deepcoder.report.page import write_report
    from deepcoder.stores.champions import roll_back
    from deepcoder.stores.runs import all_runs, run_folder

    space = opened(workspace)
    with space.writing("rollback"):
        removed, restored = roll_back(space)
        for made_it in (run for run in all_runs(space) if run.candidate and run.candidate.id == removed.model.id):
            write_report(space, made_it, run_folder(space, made_it.name) / "report.html")
    out(f"the champion is {restored.model.lineage[-1]} again, in place of {removed.model.lineage[-1]}")


def prune(
    keep: Annotated[int, typer.Option(min=0, metavar="N", help="Keep every model of this many latest runs.")] = 2,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List what would go.")] = False,
    workspace: WorkspacePath = DEFAULT_WORKSPACE,
) -> None:
    """Remove old models and compact the store. The champion, its predecessor and all trajectories stay."""
    from deepcoder.operations import pruning

    space = opened(workspace)
    with space.writing("prune"):
        folders = pruning.prunable(space, keep)
        for folder in folders:
            out(f"{'would remove' if dry_run else 'removing'} {folder.relative_to(space.root)}")
        if not folders:
            out("there is no model to remove")
        if not dry_run:
            out(f"freed {pruning.prune(space, keep) / 2**20:,.0f} MiB")
