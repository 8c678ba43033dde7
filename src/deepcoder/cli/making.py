"""Commands that make problems."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from deepcoder.cli.display import out, showing_progress
from deepcoder.cli.options import DEFAULT_WORKSPACE, ConfigSource, Force, Overrides, WorkspacePath, opened
from deepcoder.errors import DeepcoderError
from deepcoder.stores.outputs import Output

OutFile = Annotated[Path, typer.Option("--out", metavar="FILE", help="The JSON Lines file to write.")]
_FAULTS_SHOWN = 5
_NAMES_SHOWN = 6


def _json_lines(file: Path, command: str, force: bool) -> Output:
    if file.suffix != ".jsonl":
        raise DeepcoderError(f"{file} would hold JSON Lines; give it the ending .jsonl")
    return Output(file, command, force)


def mine(
    repository: Annotated[str, typer.Argument(metavar="REPO", help="The folder or git URL of a Python project.")],
    file: OutFile,
    max_problems: Annotated[int | None, typer.Option(min=1, metavar="N", help="Stop once there are this many.")] = None,
    bugs: Annotated[int, typer.Option(min=0, max=100, metavar="N", help="The most bugs to mend in one function.")] = 6,
    include: Annotated[
        list[str] | None, typer.Option(metavar="FILE", help="A file that git ignores and the tests need. Repeatable.")
    ] = None,
    force: Force = False,
    config: ConfigSource = None,
    overrides: Overrides = None,
    workspace: WorkspacePath = DEFAULT_WORKSPACE,
) -> None:
    """Make problems from a project's functions, with its own pytest or unittest tests as the judge."""
    from deepcoder.operations import mining
    from deepcoder.presets import load_config

    settings = load_config(config, overrides or ())
    with showing_progress():
        found = mining.mine(repository, _json_lines(file, "mine", force), settings, max_problems, bugs, include or ())
    faults = found.surveyed.faults
    out(f"{len(found.surveyed.seconds):>7,} tests pass")
    if faults:
        out(f"{len(faults):>7,} do not, and are not used:")
        for fault in faults[:_FAULTS_SHOWN]:
            out(f"        {fault:.200}")
        if found.missed:
            out(f"        they may need {found.missed}, which git ignores; --include adds it to the snapshot")
    for (noun, words), names in sorted(found.dropped.items(), key=lambda item: -len(item[1])):
        out(f"{len(names):>7,} {noun}{'s' * (len(names) != 1)} {words}:")
        out(f"        {', '.join(sorted(names)[:_NAMES_SHOWN])}{', ...' * (len(names) > _NAMES_SHOWN)}")
    if found.share_caught is not None:
        out(f"{found.share_caught:>7.0%} of the bugs that were tried were caught by the tests")
    tasks, splits = (Counter(row[column] for row in found.rows) for column in ("distribution", "split"))
    out(f"{len(found.rows):>7,} problems are in {file}: {tasks['write']:,} to write and {tasks['mend']:,} to mend")
    out(f"        {splits['train']:,} train, {splits['validation']:,} validation and {splits['test']:,} test")
    out(f"        they use the copy of the repository in {found.snapshot.name}; keep it beside them")


def strengthen(
    source: Annotated[str, typer.Argument(help="A file, a folder or a Hub dataset, with reference solutions.")],
    file: OutFile,
    base_url: Annotated[str | None, typer.Option(metavar="URL", help="A server whose model proposes inputs.")] = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="That model's name.")] = None,
    force: Force = False,
    config: ConfigSource = None,
    overrides: Overrides = None,
    workspace: WorkspacePath = DEFAULT_WORKSPACE,
) -> None:
    """Write the same problems with more tests, whose expected values come from the references."""
    from deepcoder.operations import strengthening
    from deepcoder.presets import load_config

    if bool(base_url) != bool(model):
        raise DeepcoderError("give both --base-url and --model, or neither")
    settings = load_config(config, overrides or ())
    ask_model = strengthening.served_model(base_url, model, settings) if base_url and model else None
    space = opened(workspace) if (workspace / "format.json").exists() else None
    with showing_progress():
        counts = strengthening.strengthen(source, _json_lines(file, "strengthen", force), settings, space, ask_model)
    for words, count in counts.items():
        out(f"{count:>7,} {words}")


def hindsight(file: OutFile, force: Force = False, workspace: WorkspacePath = DEFAULT_WORKSPACE) -> None:
    """Write stored wrong programs as problems that ask what they really return or raise."""
    from deepcoder.operations.hindsight import relabel

    count = relabel(opened(workspace), _json_lines(file, "hindsight", force))
    out(f"{count:,} programs are in {file}; add it to prepare.sources")
