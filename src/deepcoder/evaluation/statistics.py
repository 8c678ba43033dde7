"""Estimates and intervals. The unit is always the problem, never the sample."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from scipy.special import ndtri, stdtrit


def pass_at_k(samples: int, passed: int, k: int) -> float:
    """The unbiased estimator of Chen et al. (2021)."""
    return 1 - math.comb(samples - passed, k) / math.comb(samples, k)


def rate_interval(rates: Sequence[float]) -> tuple[float, float]:
    """A 95% Wilson interval for the mean of per-problem rates, at the sample size that their spread implies."""
    mean = fmean(rates)
    spread = fmean((rate - mean) ** 2 for rate in rates)
    # One extra problem of the widest spread keeps a few equal rates from looking certain.
    widest = mean * (1 - mean)
    size = len(rates) * widest * (len(rates) + 1) / (spread * len(rates) + widest) if widest else len(rates)
    z = float(ndtri(0.975))
    centre = (mean + z * z / (2 * size)) / (1 + z * z / size)
    half = z * math.sqrt(widest / size + z * z / (4 * size * size)) / (1 + z * z / size)
    return max(0.0, min(mean, centre - half)), min(1.0, max(mean, centre + half))


@dataclass(frozen=True)
class Difference:
    """The mean of paired differences."""

    mean: float
    error: float
    problems: int

    @classmethod
    def of(cls, differences: Sequence[float]) -> "Difference":
        mean, count = fmean(differences), len(differences)
        # Half a win and half a loss are added to the spread (Agresti and Min, 2005), so that it is never 0.
        squares = sum((value - mean) ** 2 for value in differences) + 1 + mean**2
        return cls(mean, math.sqrt(squares / count / count), count)

    def margin(self, tail: float) -> float:
        return float(stdtrit(max(1, self.problems - 1), 1 - tail)) * self.error

    def interval(self, tail: float = 0.025) -> tuple[float, float]:
        return max(-1.0, self.mean - self.margin(tail)), min(1.0, self.mean + self.margin(tail))
