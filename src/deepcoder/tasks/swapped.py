"""Calls a user's function in the place of a stage, and takes up what it leaves. docs/stages.md gives the contract."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

from deepcoder.config import SourceConfig
from deepcoder.curriculum.advantages import with_advantages
from deepcoder.errors import DeepcoderError
from deepcoder.judge import Judge
from deepcoder.problems.files import read_rows
from deepcoder.problems.sources import resolve
from deepcoder.rollout.chat import TextChat
from deepcoder.rollout.episodes import Episodes, Group
from deepcoder.rollout.generator import Reply, Request, Sampling, ThreadedGenerator
from deepcoder.rollout.rewards import import_function
from deepcoder.stores.job import Job
from deepcoder.tasks import preparing


def call(job: Job, path: str) -> dict[str, Any]:
    returned = import_function(path)(job)
    summary = returned if isinstance(returned, dict) else {}
    if job.stage == "prepare":
        files = resolve(SourceConfig(path=str(job.out / "problems.jsonl"), name="custom"))
        return summary | preparing.run(replace(job, arguments={"files": files}))
    if job.stage == "sweep":
        _judge_replies(job)
    if job.stage == "promote" and summary.get("decision") not in ("promoted", "rejected", "inconclusive"):
        raise DeepcoderError(f'{path} must return {{"decision": ...}} with promoted, rejected or inconclusive')
    return summary


def _judge_replies(job: Job) -> None:
    problems = {problem.id: problem for problem in job.problems()}
    replies = defaultdict(list)
    for row in read_rows(job.out / "replies.jsonl"):
        data = row.data if isinstance(row.data, dict) else {}
        if data.get("problem_id") not in problems or not isinstance(data.get("completion"), str):
            raise DeepcoderError(f"{row.location} needs a train problem's `problem_id` and a `completion`")
        replies[data["problem_id"]].append(data["completion"])
    texts = [text for group in replies.values() for text in group]
    groups = [
        Group(f"{job.id}-00000-{number:04d}", problems[name], problems[name].distribution, len(group), 0)
        for number, (name, group) in enumerate(replies.items())
    ]

    def replay(request: Request) -> Reply:
        return Reply(request.key, "stop", text=texts[request.key])

    single_turn = TextChat(job.config.model_copy(update={"episode": type(job.config.episode)()}))
    with Judge(job.config.judge) as judge:
        episodes = Episodes(single_turn, ThreadedGenerator(replay, 1, takes_tokens=False), judge, job.workspace.suites)
        results = [
            with_advantages(group) for group in episodes.run(groups, Sampling(job.config.sampling.max_tokens, 1.0))
        ]
    job.record("trajectories", 0, episodes.rows(groups, results, job.checkpoint.id))
