"""One GPU's share of a model's routed experts, as an MoE layer."""

from gemmbench.core.dtypes import cdiv
from gemmbench.core.problem import Problem

KEPT_APART = "the experts stay two grouped GEMMs, as "
NOT_GATED = "op: moe needs a gated activation"
BIASED = "op: moe has no biases"


def layer_share(
    m: int, n: int, k: int, dtype: str, block: int, experts: int, top_k: int, gpus: int
) -> Problem:
    """`gpus` divide the `experts`. Each is given all m tokens, and skips the choices that fall on another."""
    return Problem(
        m, n, k, dtype, scale_block=block, op="moe", experts=experts // gpus, top_k=cdiv(top_k, gpus)
    )


def share_notes(top_k: int, gpus: int) -> list[str]:
    own = cdiv(top_k, gpus)
    note = f"each of {gpus} GPUs gets every token, and on average {top_k / gpus:.3g} of its {top_k} experts"
    if top_k % gpus:
        note += f"; top_k is rounded up to {own}, which gives {own * gpus / top_k:.3g} times the rows"
    return [note] * (gpus > 1)
