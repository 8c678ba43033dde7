"""Rolls out a list of problems into the store, a shard at a time. Finished shards are never redone."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from deepcoder import progress
from deepcoder.config import Config
from deepcoder.curriculum.advantages import with_advantages
from deepcoder.judge import Judge
from deepcoder.records import Problem, derive_seed
from deepcoder.rollout.chat import Chat, TextChat
from deepcoder.rollout.episodes import Episodes, Group
from deepcoder.rollout.generator import Generator, Sampling
from deepcoder.rollout.models import context_limit, load_model, pick_device, uses_bfloat16, uses_vllm
from deepcoder.stores.job import Job


@dataclass(frozen=True)
class Server:
    url: str
    model: str


def scoring_sampling(config: Config) -> Sampling:
    settings = config.evaluate
    return Sampling(settings.max_tokens or config.sampling.max_tokens, settings.temperature, settings.top_p)


def _generator(
    job: Job, problems: Sequence[Problem], sampling: Sampling, server: Server | None
) -> tuple[TextChat, Generator]:
    config = job.config
    if server:
        from deepcoder.rollout.remote import remote_generator

        known = Chat(config, job.model_path) if job.model else TextChat(config)
        return known, remote_generator(server.url, server.model, config)
    chat = Chat(config, job.model_path)
    if uses_vllm(config.compute):
        from deepcoder.rollout.vllm_engine import VllmGenerator

        prompt = max(len(chat.prompt(chat.opening(problem.statement))) for problem in problems)
        context = context_limit(job.model_path, prompt + config.episode.tokens(sampling.max_tokens))
        return chat, VllmGenerator.load(job.model_path, chat.stops, context)
    from deepcoder.rollout.local import transformers_generator

    device, bfloat16 = pick_device(config.compute), uses_bfloat16(config.compute)
    model = load_model(job.model_path, "bfloat16" if bfloat16 and device == "cuda" else "float32").to(device)
    return chat, transformers_generator(model.requires_grad_(False), chat.stops, config.compute.batch_size, bfloat16)


def roll_out(
    job: Job,
    problems: Sequence[Problem],
    *,
    samples: int,
    sampling: Sampling,
    shard_size: int,
    label: str,
    server: Server | None = None,
    distribution: Callable[[Problem], str] = lambda problem: problem.distribution,
) -> bool:
    """Returns whether every shard of this job's share is in the store; only a deadline leaves some out."""
    shards = [problems[start : start + shard_size] for start in range(0, len(problems), shard_size)]
    replica, replicas = job.share or (0, 1)
    mine = range(replica, len(shards), replicas)
    missing = [step for step in mine if not job.workspace.parts.has("trajectories", job.part(step))]
    if not missing or job.overdue():
        return not missing
    label = f"{label} ({replica + 1}/{replicas})" if replicas > 1 else label
    total = samples * sum(len(shards[step]) for step in mine)
    done = total - samples * sum(len(shards[step]) for step in missing)
    progress.advance(label, done, total)
    begun: list[tuple[int, list[Group]]] = []

    def batches() -> Iterator[list[Group]]:
        for step in missing:
            if job.overdue():
                return
            groups = []
            for number, problem in enumerate(sorted(shards[step], key=lambda problem: -len(problem.statement))):
                name, seed = f"{job.id}-{step:05d}-{number:04d}", derive_seed(job.config.seed, job.stage, problem.id)
                groups.append(Group(name, problem, distribution(problem), samples, seed))
            begun.append((step, groups))
            yield groups

    # A server that fails must not take a nearly finished shard with it, so there the shards do not overlap.
    refill_below = 0 if server else 2 * job.config.compute.batch_size
    held_out = job.stage != "sweep"
    with Judge(job.config.judge) as judge:
        episodes = Episodes(*_generator(job, problems, sampling, server), judge, job.workspace.suites)
        played = episodes.stream(
            batches(), sampling, lambda count: progress.advance(label, done + count, total), refill_below
        )
        for number, results in enumerate(played):
            step, groups = begun[number]
            results = results if held_out else [with_advantages(result) for result in results]
            rows = episodes.rows(groups, results, server.model if server else job.checkpoint.id)
            job.record("trajectories", step, (row | {"stage": "evaluate"} for row in rows) if held_out else rows)
    return len(begun) == len(missing)
