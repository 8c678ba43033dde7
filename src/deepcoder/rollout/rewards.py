"""An episode's reward: the judge's outcome, plus shaping that can never put a failure above a pass."""

import importlib
import math
import os
import sys
from collections.abc import Callable
from numbers import Real
from typing import Any

from deepcoder.config import RewardConfig
from deepcoder.errors import DeepcoderError, first_line
from deepcoder.records import Problem, Trajectory


def import_function(path: str) -> Callable[..., Any]:
    """`package.module:function`, from the environment or the working directory."""
    module, _, name = path.partition(":")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        function: Callable[..., Any] = getattr(importlib.import_module(module), name)
    except Exception as error:  # the user's module may raise anything as it loads
        raise DeepcoderError(f"cannot import {path}: {first_line(error)}; check the name and PYTHONPATH") from None
    return function


def reward_parts(
    config: RewardConfig,
    problem: Problem,
    episode: Trajectory,
    *,
    length_share: float,
    repairs: int,
    bad_calls: int,
    gap: float,
) -> dict[str, float]:
    """Named parts that add up to the reward. `gap` is the least by which a pass's outcome exceeds a failure's."""
    if episode.verdict.reward is None:
        return {}
    overlong = max(0.0, length_share - 1 + config.length_buffer) / config.length_buffer
    shaping = {
        "format": float(episode.verdict.status != "no_code"),
        "length": -min(1.0, overlong),
        "extra_turn": -repairs,
        "bad_tool_call": -bad_calls,
    }
    parts = {name: weight * value for name, value in shaping.items() if (weight := getattr(config, name))}
    if config.function:
        value = import_function(config.function)(problem, episode)
        if not isinstance(value, Real) or not math.isfinite(value):
            raise DeepcoderError(
                f"{config.function} returned {value!r:.40}; a reward function must return a finite number"
            )
        parts["function"] = float(value)
    total, bound = sum(parts.values()), 0.49 * gap
    if abs(total) > bound:
        parts["cap"] = math.copysign(bound, total) - total
    return {"outcome": episode.verdict.reward, **parts}
