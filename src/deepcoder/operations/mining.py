"""The `mine` command: writes a file of problems, and beside it the snapshot of the repository that they use."""

import json
import os
import re
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from deepcoder import progress
from deepcoder.config import Config
from deepcoder.errors import DeepcoderError
from deepcoder.judge import Judge, snapshots
from deepcoder.judge.ignored import ignored_in
from deepcoder.judge.ordering import in_order
from deepcoder.problems.mining.functions import Candidate, Dropped, candidates_in
from deepcoder.problems.mining.miner import Mined, Miner, Survey, survey
from deepcoder.problems.mining.private import PrivateFiles
from deepcoder.records import Project, digest
from deepcoder.stores.files import replacing
from deepcoder.stores.outputs import Output

_GIT_URL = re.compile(r"(?:https?|ssh|git|file)://.+|[\w.-]+@[\w.-]+:.+")


@dataclass(frozen=True)
class Found:
    rows: list[dict[str, Any]]
    surveyed: Survey
    dropped: Dropped
    share_caught: float | None  # of the bugs that were tried
    snapshot: Path
    missed: str | None  # a file that git ignores, and that a test which did not pass seems to need


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def mine(
    source: str, out: Output, config: Config, max_problems: int | None, bugs: int, include: Sequence[str] = ()
) -> Found:
    """`include` names files of the repository that go into the snapshot though git ignores them."""
    included = _included(Path(source).expanduser(), include)
    archive = _archive_of(source, out.path, included)
    private = PrivateFiles(snapshots.opened(archive), included)
    dropped: Dropped = defaultdict(list)
    candidates = [
        each for each in candidates_in(snapshots.opened(archive), dropped) if each.module.file not in included
    ]
    if not candidates:
        raise DeepcoderError(f"{source} holds no Python function outside its tests")
    with Judge(config.judge) as judge:
        progress.advance("running the tests", 0, None)
        surveyed = survey(judge, archive, candidates)
        progress.advance("running the tests", 1, 1)
        missed = _ignored_file_named_in(surveyed.faults, Path(source).expanduser(), included)
        _check_survey(source, surveyed, missed)
        mined = _mine_each(Miner(judge, config, archive, surveyed, bugs, private), candidates, max_problems, dropped)
    rows = sorted([row for each in mined for row in each.rows][:max_problems], key=lambda row: row["id"])
    if not rows:
        commonest = sorted(dropped.items(), key=lambda item: -len(item[1]))[:3]
        reasons = "; ".join(f"{_counted(len(names), noun)} {words}" for (noun, words), names in commonest)
        raise DeepcoderError(f"{source} gives no problems: {reasons}")
    snapshot = out.path.absolute().with_suffix(f".{Project(archive).archive_key[:8]}.snapshot")
    with replacing(snapshot) as temporary:
        temporary.touch(0o600)  # an included file may be a secret
        temporary.write_bytes(archive)
    with out.writing() as temporary:
        temporary.write_text("".join(json.dumps(row | {"repository": str(snapshot)}) + "\n" for row in rows))
    tried, caught = sum(each.bugs_tried for each in mined), sum(each.bugs_caught for each in mined)
    return Found(rows, surveyed, dropped, caught / tried if tried else None, snapshot, missed)


def _included(folder: Path, typed: Sequence[str]) -> set[str]:
    """As paths inside the repository. They may be typed that way, or from the working directory."""
    names, root = set(), folder.resolve()
    for name in typed:
        inside = [path for path in (root / name, Path(name)) if path.is_file() and path.resolve().is_relative_to(root)]
        if not inside:
            raise DeepcoderError(f"--include {name}: there is no such file inside {folder}")
        names.add(inside[0].resolve().relative_to(root).as_posix())
    return names


def _ignored_file_named_in(faults: list[str], folder: Path, included: set[str]) -> str | None:
    if not (faults and folder.is_dir()):
        return None
    words = set(re.findall(r"[\w-]+", " ".join(fault.partition(": ")[2] or fault for fault in faults)))
    ignored = (path for path in sorted(ignored_in(folder.resolve())) if path.is_file())
    names = (path.relative_to(folder.resolve()).as_posix() for path in ignored if path.name.partition(".")[0] in words)
    return next((name for name in names if name not in included), None)


def _archive_of(source: str, out: Path, included: set[str]) -> bytes:
    folder = Path(source).expanduser()
    is_bare = (folder / "HEAD").is_file() and (folder / "objects").is_dir()
    if folder.is_dir() and not is_bare:
        return snapshots.pack(folder, re.compile(rf"{re.escape(out.name)}|.*\.[0-9a-f]{{8}}\.snapshot"), included)
    if not (is_bare or _GIT_URL.fullmatch(source)):
        raise DeepcoderError(f"no folder at {source}; give a project's folder, or a git URL")
    with tempfile.TemporaryDirectory() as clone:
        command = [
            "git",
            "clone",
            "--quiet",
            "--depth",
            "1",
            "--",
            folder.absolute().as_uri() if is_bare else source,
            clone,
        ]
        result = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"GIT_TERMINAL_PROMPT": "0"})
        if result.returncode:
            raise DeepcoderError(f"git cannot clone {source}: {result.stderr.strip().partition(chr(10))[0]}")
        return snapshots.pack(Path(clone))


def _check_survey(source: str, surveyed: Survey, missed: str | None) -> None:
    if surveyed.covering:
        return
    if not surveyed.faults:
        cause = "none of its tests runs any of its functions" if surveyed.seconds else "pytest finds no tests in it"
        raise DeepcoderError(f"{source} gives no problems, as {cause}")
    remedy = "mend them, or see docs/repositories.md for what the sandbox allows"
    if missed:
        remedy = f"git ignores {missed}, so it was left out; if they need it, give --include {missed}"
    elif "ModuleNotFoundError" in surveyed.faults[0] or "ImportError" in surveyed.faults[0]:
        remedy = "name an interpreter that has the project's dependencies with --set judge.python=PATH"
    raise DeepcoderError(f"the tests of {source} do not run ({surveyed.faults[0]:.300}); {remedy}")


def _mine_each(miner: Miner, candidates: list[Candidate], most: int | None, dropped: Dropped) -> list[Mined]:
    """The functions are taken in a fixed shuffled order, so that a limit does not favour one module."""
    shuffled = sorted(candidates, key=lambda candidate: digest(miner.config.seed, candidate.id))
    found: list[Mined] = []
    threads, problems = ThreadPoolExecutor(miner.judge.workers + 1, "mine"), 0
    try:
        submitted: Iterator[tuple[Candidate, Future[Mined], int]] = (
            (each, threads.submit(miner, each), 0) for each in shuffled
        )
        for candidate, mined in in_order(submitted, miner.judge.workers):
            found.append(mined)
            problems += len(mined.rows)
            for reason in mined.dropped:
                dropped["function", reason].append(candidate.name)
            if most is not None and problems >= most:
                break
            progress.advance("mining", *((len(found), len(shuffled)) if most is None else (problems, most)))
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
    for candidate in shuffled[len(found) :]:
        dropped["function", "not tried, as --max-problems was reached"].append(candidate.name)
    progress.advance("mining", 1, 1)
    return found
