"""How much better a rollout did than its group."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean, stdev

from deepcoder.records import Trajectory

EPSILON = 1e-6


def deviation(rollouts: Sequence[Trajectory]) -> float:
    """The sample deviation (n - 1) of the scored rollouts' rewards, as in TRL and verl."""
    rewards = [rollout.reward for rollout in rollouts if rollout.reward is not None]
    return stdev(rewards) if len(rewards) > 1 else 0.0


def has_signal(group: Sequence[Trajectory]) -> bool:
    """Whether the judge told the replies apart. Differences in shaping alone do not count."""
    return len({rollout.outcome for rollout in group} - {None}) > 1


def outcome_advantages(group: Sequence[Trajectory]) -> list[float]:
    """The advantages that the scored rollouts would have without shaping."""
    unshaped = with_advantages([replace(rollout, reward=rollout.outcome) for rollout in group])
    return [rollout.advantage for rollout in unshaped if rollout.advantage is not None]


def with_advantages(group: Sequence[Trajectory], filter_overlong: bool = True) -> list[Trajectory]:
    """An unscored rollout gets no advantage and moves no other. A filtered one still counts in the group's mean."""
    rewards = [rollout.reward for rollout in group if rollout.reward is not None]
    mean, spread = fmean(rewards or [0.0]), deviation(group)

    def advantage(rollout: Trajectory) -> float | None:
        if rollout.reward is None:
            return None
        if spread == 0 or (filter_overlong and rollout.cut_off and not rollout.passed):
            return 0.0
        return (rollout.reward - mean) / (spread + EPSILON)

    return [replace(rollout, advantage=advantage(rollout)) for rollout in group]
