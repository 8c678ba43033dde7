"""GRPO with nothing added, as a control: uniform draws, one update a batch, no warm-up, no clipping and no filter.

It shares the sampler and the judge with the product, and nothing of its curriculum, its estimators or TRL.
"""

import random
from statistics import fmean, stdev
from typing import Any

import torch

from deepcoder.inference.chat import Chat
from deepcoder.inference.local import transformers_generator
from deepcoder.inference.models import load_model
from deepcoder.job import Job
from deepcoder.judge import Judge
from deepcoder.records import Trajectory, derive_seed
from deepcoder.rollout.episodes import Episodes
from deepcoder.rollout.groups import Batch, Group
from deepcoder.rollout.settings import training_sampling
from deepcoder.rollout.source import play_batch
from deepcoder.training.packing import Tree
from deepcoder.training.weights import choose_what_learns


def weighted_log_probability(model: Any, group: list[Trajectory], temperature: float) -> torch.Tensor:
    """The sum over the group's replies of their advantage times their log-probability."""
    rewards = [rollout.reward or 0.0 for rollout in group]
    advantages = [(reward - fmean(rewards)) / stdev(rewards) for reward in rewards]
    tree, nodes, weights = Tree(), [], []  # the tree only saves computing a shared prefix again
    for rollout, advantage in zip(group, advantages, strict=True):
        reply = tree.add(rollout.tokens.prompt + rollout.tokens.completion)[-len(rollout.tokens.completion) :]
        nodes += reply
        weights += [advantage] * len(reply)
    scored, places = torch.tensor(nodes).unique(return_inverse=True)
    logits = model(**tree.inputs(model.device), logits_to_keep=scored, use_cache=False).logits[0]
    targets = tree.next_tokens(model.device)[scored]
    log_probabilities = -torch.nn.functional.cross_entropy(logits / temperature, targets, reduction="none")
    return (log_probabilities[places] * torch.tensor(weights)).sum()


def train(job: Job) -> Any:
    """It takes the sizes, the learning rate and its decay from the job's `[grpo]`, and returns the trained model."""
    config, settings = job.config, job.config.grpo
    model, chat, sampling = load_model(job.model_path), Chat(config, job.model_path), training_sampling(config)
    assert choose_what_learns(model, config.compute, settings) is None, "the control has no LoRA"
    learning = [weights for weights in model.parameters() if weights.requires_grad]
    optimizer = torch.optim.AdamW(learning, settings.learning_rate, weight_decay=0, fused=True)
    decay = torch.optim.lr_scheduler.LinearLR(optimizer, 1, float(settings.schedule == "constant"), settings.steps)
    generator = transformers_generator(model, chat.stops, config.compute.batch_size)
    rng, problems = random.Random(config.seed), job.problems()
    with Judge(config.judge) as judge:
        episodes = Episodes(chat, judge, job.workspace.suites)
        for step in range(settings.steps):
            drawn = rng.sample(problems, settings.prompts)
            asked = [Group(p.id, p, "", settings.samples, derive_seed(config.seed, step, p.id)) for p in drawn]
            groups = play_batch(episodes, generator, Batch(asked, sampling))
            tokens = sum(rollout.completion_tokens for group in groups for rollout in group)
            for group in groups:
                if len({rollout.reward or 0.0 for rollout in group}) > 1:
                    (-weighted_log_probability(model, group, sampling.temperature) / tokens).backward()
            torch.nn.utils.clip_grad_norm_(learning, 1.0)
            optimizer.step()
            optimizer.zero_grad()
            decay.step()
    return model
