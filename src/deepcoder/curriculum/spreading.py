"""A shuffled order of problems in which any first part is a fair sample."""

from collections import Counter
from collections.abc import Iterable

from deepcoder.records import Problem, derive_seed


def spread(problems: Iterable[Problem], seed: int, whole_families: bool = False) -> list[Problem]:
    """It begins with one problem of each distribution, and spreads the others evenly, so none is missed by chance.

    With `whole_families`, a family's problems of one distribution follow each other there.
    """

    def lot(problem: Problem) -> tuple[int, int]:
        own = derive_seed(seed, problem.id)
        return derive_seed(seed, problem.family) if whole_families and problem.family else own, own

    shuffled = sorted(problems, key=lot)
    sizes, taken, places = Counter(problem.distribution for problem in shuffled), Counter[str](), {}
    for problem in shuffled:
        places[problem.id] = taken[problem.distribution] / sizes[problem.distribution]
        taken[problem.distribution] += 1
    return sorted(shuffled, key=lambda problem: places[problem.id])
