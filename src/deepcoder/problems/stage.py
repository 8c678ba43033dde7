"""The prepare stage."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from deepcoder.environments.dialogue import Dialogue
from deepcoder.errors import DeepcoderError
from deepcoder.inference.chat import Chat
from deepcoder.job import Dependencies, Job, Stage, Summary
from deepcoder.problems import folders, starter
from deepcoder.problems.repository_readers import repository_keys
from deepcoder.problems.sources import SourceFile
from deepcoder.records import digest
from deepcoder.stores.artifacts import Artifact
from deepcoder.stores.problems import read_problems
from deepcoder.stores.workspace import Workspace


@dataclass(frozen=True)
class PrepareArguments:
    files: list[SourceFile]


@dataclass(frozen=True, kw_only=True)
class PrepareSummary(Summary):
    counts: list[tuple[str, str, str, int]]  # source, "kept" or the reason for setting aside, split, and how many
    kept: dict[str, int]  # by split
    judged: int  # the problems whose references had to be run


PrepareJob = Job[Mapping[str, Artifact], PrepareArguments]


def prepare(job: PrepareJob) -> PrepareSummary:
    from deepcoder.problems.prepare import read_and_audit

    chat = Chat(job.config, job.model_path)
    dialogue = Dialogue(chat)
    judged = read_and_audit(job, job.arguments.files, lambda problem: len(chat.prompt(dialogue.opening(problem))))
    job.record("problems", 0, map(asdict, read_problems(job.out)))
    counts: Counter[tuple[str, str, str]] = Counter()
    kept = {"test": 0, "validation": 0, "train": 0}
    for problem in read_problems(job.out):
        counts[problem.source, problem.set_aside or "kept", problem.split] += 1
        kept[problem.split] = kept.get(problem.split, 0) + (problem.set_aside is None)
    note = f"kept {kept['train']} train, {kept['validation']} validation and {kept['test']} test problems"
    if job.config.prepare.guard:
        if not kept.get("guard"):
            raise DeepcoderError('prepare.guard has no held-out problem to score; mark some with "split": "validation"')
        note += f", and {kept['guard']} to guard against forgetting"
    listed = [(*key, count) for key, count in sorted(counts.items())]
    return PrepareSummary(counts=listed, kept=kept, judged=judged, note=note)


def _depends_on(job: PrepareJob) -> Dependencies:
    config = job.config
    return {
        "prepare": config.prepare,
        "prompt": config.prompt,
        "judge": config.judge,
        "episode.tools": config.episode.tools,
        "episode.environment": config.episode.environment,
        "episode.verifier": config.episode.verifier,
        "sft.per_problem": config.sft.per_problem,
        "data": [_data_key(job.workspace, file) for file in job.arguments.files],
    }


def _data_key(workspace: Workspace, file: SourceFile) -> list[Any]:
    content: Any = [starter.VERSION, file.config.subsets]
    if file.path and file.path.is_dir():
        inner = folders.files_of(file.path)
        content = digest([(str(path.relative_to(file.path)), workspace.content_key(path)) for path in inner])
    elif file.path:
        content = workspace.content_key(file.path)
        if repositories := repository_keys(file.rows(), file.config.columns):
            content = [content, repositories]
    return [file.source, file.split, file.is_guard, file.config.columns, file.config.distribution, content]


PREPARE = Stage("prepare", prepare, _depends_on, version=4)
