"""Which experts an MoE layer's tokens go to."""

from functools import cache, lru_cache
from typing import Any

ROUTINGS = ("uniform", "skewed")
MOST_CHOICES = 2**26
"""Tokens times experts."""


@lru_cache(maxsize=4)
def typical_routing(tokens: int, experts: int, top_k: int, routing: str) -> Any:
    """A numpy array [tokens, top_k] of experts. Skewed ones are chosen in the ratio 1 : 1/2 : 1/3 ...

    Every routing of a problem is this one with its tokens and experts shuffled, so all cost the same work.
    """
    import numpy as np

    logits = np.random.RandomState(0).gumbel(size=(tokens, experts))  # this generator's stream is frozen
    if routing == "skewed":
        logits -= np.log1p(np.arange(experts))
    return np.sort(logits.argpartition(-top_k)[:, -top_k:])


@cache
def experts_touched(tokens: int, experts: int, top_k: int, routing: str) -> int:
    return len(set(typical_routing(tokens, experts, top_k, routing).ravel().tolist()))
