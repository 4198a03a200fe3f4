"""What every MoE layer does around its GEMMs: sort the tokens by expert, and add up each one's results."""

import os
from typing import NamedTuple

import torch

from gemmbench import Routed, cdiv

_BLOCK = 1024


class Sorted(NamedTuple):
    """All are int32. A row is a place among the M * top_k results, which lie expert after expert."""

    tokens: torch.Tensor
    """Each row's token."""
    places: torch.Tensor
    """[M, top_k]: the row for each of `Routed.ids`."""
    ends: torch.Tensor
    """Where each expert's rows end."""


def _by_triton(tensor: torch.Tensor) -> bool:
    return tensor.is_cuda or os.environ.get("TRITON_INTERPRET") == "1"


def sort_by_expert(ids: torch.Tensor, experts: int) -> Sorted:
    pairs, top_k = ids.numel(), ids.shape[1]
    if not _by_triton(ids):
        order = ids.flatten().argsort(stable=True)
        ends = ids.flatten().bincount(minlength=experts).cumsum(0)
        return Sorted((order // top_k).int(), order.argsort().int().view_as(ids), ends.int())
    from gemmbench_providers.common.unfused.moe_kernels import sort_pairs

    found = Sorted(ids.new_empty(pairs), torch.empty_like(ids), ids.new_empty(experts))
    sort_pairs[(experts,)](ids, *found, pairs, top_k, min(_BLOCK, max(32, 1 << (pairs - 1).bit_length())))
    return found


def weighted_sum(results: torch.Tensor, a: Routed, places: torch.Tensor, out: torch.Tensor) -> None:
    if not _by_triton(out):
        out.copy_((results[places] * a.weights[..., None]).sum(1))
        return
    from gemmbench_providers.common.unfused.moe_kernels import combine

    m, k = out.shape
    combine[(m, cdiv(k, _BLOCK))](results, places, a.weights, out, k, places.shape[1], _BLOCK)
