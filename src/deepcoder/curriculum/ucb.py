"""DUMP's curriculum (arXiv 2504.09710): draw most from the distributions whose rollouts carry the most signal.

Beyond the paper: a floor under each weight, a cap on repeats of a problem, and counts that decay between nights.
"""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from deepcoder.config import CurriculumConfig
from deepcoder.records import Problem, Trajectory


@dataclass(frozen=True)
class Arm:
    distribution: str
    mean_abs_advantage: float
    samples: float
    bonus: float
    weight: float


def band(pass_rate: float | None) -> str:
    if pass_rate is None:
        return "untried"
    return "unsolved" if pass_rate == 0 else "solved" if pass_rate == 1 else "hard" if pass_rate < 0.5 else "easy"


def floored(weights: list[float], floor: float) -> list[float]:
    """Raise the smallest weights to the floor, at the others' expense in proportion."""
    floor = min(floor, 0.5 / len(weights))  # with very many distributions, floors alone must not decide
    raised: set[int] = set()
    while True:
        scale = (1 - floor * len(raised)) / sum(w for index, w in enumerate(weights) if index not in raised)
        low = {index for index, w in enumerate(weights) if w * scale < floor} - raised
        if not low:
            return [floor if index in raised else w * scale for index, w in enumerate(weights)]
        raised |= low


class Curriculum:
    def __init__(
        self, config: CurriculumConfig, problems: Sequence[Problem], state: dict[str, Any] | None = None
    ) -> None:
        state = state or {}
        self.config = config
        self.problems = {problem.id: problem for problem in problems}
        self.recent: dict[str, list[float]] = defaultdict(list, state.get("recent", {}))
        self.counts: dict[str, float] = defaultdict(float, state.get("counts", {}))
        self.pass_rates: dict[str, float] = dict(state.get("pass_rates", {}))
        self.repeats: Counter[str] = Counter(state.get("repeats", {}))

    def state(self) -> dict[str, Any]:
        return {name: dict(getattr(self, name)) for name in ("recent", "counts", "pass_rates", "repeats")}

    def next_night(self) -> None:
        self.counts = defaultdict(float, {name: count * self.config.decay for name, count in self.counts.items()})
        self.repeats.clear()

    def distribution(self, problem: Problem) -> str:
        if problem.labelled:
            return problem.distribution
        return f"{problem.distribution}/{band(self.pass_rates.get(problem.id))}"

    def arms(self) -> list[Arm]:
        names = sorted({self.distribution(problem) for problem in self.problems.values()})
        if not names:
            return []
        total = sum(self.counts.values())
        means = [fmean(self.recent.get(name, [])[-self.config.window :] or [0.0]) for name in names]
        counts = [self.counts.get(name, 0.0) for name in names]
        bonuses = [self.config.exploration * math.sqrt(2 * math.log(total + 1) / (count + 1)) for count in counts]
        scores = [mean + bonus for mean, bonus in zip(means, bonuses, strict=True)]
        if self.config.strategy == "uniform" or not self.config.enabled:
            weights = [1 / len(names)] * len(names)
        else:
            weights = floored(
                [math.exp((s - max(scores)) / self.config.temperature) for s in scores], self.config.floor
            )
        return [Arm(*values) for values in zip(names, means, counts, bonuses, weights, strict=True)]

    def choose(self, count: int, seed: int) -> list[Problem]:
        """For each slot a distribution by weight, then one of its problems that the repeat cap still allows."""
        rng, weights = random.Random(seed), {arm.distribution: arm.weight for arm in self.arms()}
        chosen: list[Problem] = []
        pools: dict[str, list[Problem]] = {}
        while len(chosen) < count and self.problems:
            if not pools:
                if all(self.repeats[name] >= self.config.max_repeats for name in self.problems):
                    self.repeats.clear()
                for problem in self.problems.values():
                    if self.repeats[problem.id] < self.config.max_repeats:
                        pools.setdefault(self.distribution(problem), []).append(problem)
            (name,) = rng.choices(list(pools), [weights[name] or math.ulp(0) for name in pools])
            problem = pools[name][place := rng.randrange(len(pools[name]))]
            chosen.append(problem)
            self.repeats[problem.id] += 1
            if self.repeats[problem.id] >= self.config.max_repeats:
                del pools[name][place]
                if not pools[name]:
                    del pools[name]
        return chosen

    def observe(self, rollouts: Iterable[Trajectory], seeding: bool = False) -> None:
        """Credit the distributions that the rollouts were drawn from or, when seeding, the bands they reveal."""
        groups: dict[str, list[Trajectory]] = defaultdict(list)
        for rollout in rollouts:
            if rollout.advantage is not None and rollout.problem_id in self.problems:
                groups[rollout.group_id].append(rollout)
        for group in groups.values():
            problem = self.problems[group[0].problem_id]
            self.pass_rates[problem.id] = fmean(rollout.passed for rollout in group)
            name = self.distribution(problem) if seeding else group[0].distribution
            self.counts[name] += len(group)
            self.recent[name] = [*self.recent[name], *(abs(r.advantage or 0.0) for r in group)][-self.config.window :]
