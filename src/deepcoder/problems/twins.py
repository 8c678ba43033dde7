"""Groups statements that are the same problem."""

import zlib

import numpy as np
from datasketch import MinHash, MinHashLSH

from deepcoder.problems.statements import words
from deepcoder.records import digest

SHINGLE = 4
# In a shorter statement one changed word makes another problem, so only exact twins count.
NEAR_WORDS = 60
_COMPARED = 50


class Twins:
    """MinHash proposes neighbours, and their exact Jaccard similarity decides."""

    def __init__(self, threshold: float) -> None:
        self.threshold = threshold
        self._index = MinHashLSH(num_perm=128, params=(32, 4) if threshold < 0.7 else (21, 6))
        self._blank = MinHash(128, hashfunc=zlib.crc32)
        self._shingles: dict[str, np.ndarray] = {}
        self._parent: dict[str, str] = {}

    def add(self, statement: str) -> str:
        """Returns the statement's key."""
        tokens = words(statement)
        key = digest(tokens or statement)
        if key in self._parent:
            return key
        self._parent[key] = key
        if len(tokens) < NEAR_WORDS or self.threshold == 1:
            return key
        shingles = {" ".join(tokens[i : i + SHINGLE]).encode() for i in range(len(tokens) - SHINGLE + 1)}
        sketch = self._blank.copy()
        sketch.update_batch(shingles)
        own = self._shingles[key] = np.unique(np.fromiter(map(zlib.crc32, shingles), np.uint32))
        for other in sorted(self._index.query(sketch))[:_COMPARED]:
            if self.group(other) != self.group(key):
                shared = len(np.intersect1d(own, self._shingles[other], assume_unique=True))
                if shared >= self.threshold * (len(own) + len(self._shingles[other]) - shared):
                    first, second = sorted((self.group(other), self.group(key)))
                    self._parent[second] = first
        self._index.insert(key, sketch, check_duplication=False)
        return key

    def group(self, key: str) -> str:
        """The smallest key among the statement's twins."""
        while self._parent[key] != key:
            self._parent[key] = self._parent[self._parent[key]]
            key = self._parent[key]
        return key
