"""Seeded operands for a problem."""

import itertools
import math
from dataclasses import dataclass, replace

import torch

from gemmbench.core.device import Device
from gemmbench.core.dtypes import cdiv
from gemmbench.core.operands import (
    Biased,
    Experts,
    Grouped,
    Operand,
    Routed,
    Scaled,
    torch_dtype,
)
from gemmbench.core.problem import Problem
from gemmbench.core.routing import typical_routing
from gemmbench.verify.draw import Draw

_ROUTING_ALIGNMENT = 64  # elements


@dataclass(frozen=True)
class Values:
    a: Operand
    b: Operand
    addend: torch.Tensor | None = None
    """What `out` holds before an accumulating call."""


def output_shape(problem: Problem) -> tuple[int, ...]:
    return (*_batch(problem), problem.stored_rows, problem.out_columns)


def empty_output(problem: Problem, device: Device, where: str | None = None) -> torch.Tensor:
    dtype = torch_dtype(problem.out_dtype, device)
    return torch.empty(output_shape(problem), dtype=dtype, device=where or device.id)


def _batch(problem: Problem) -> tuple[int, ...]:
    return (problem.batch,) if problem.batch > 1 else ()


def make_values(problem: Problem, device: Device, seed: int, routings: int = 1) -> Values:
    """For an MoE layer, A's memory holds so many `routings`; see `nth_routing`."""
    if problem.op == "moe":
        return _layer_values(problem, device, seed, routings)
    draw = Draw(problem, device, seed)
    recipe, groups = problem.recipe, problem.groups
    a = draw.matrix(
        (*_batch(problem), problem.stored_rows, problem.k), problem.a_format.element, problem.layout[0]
    )
    b_shape = (*((groups.count,) if groups else _batch(problem)), problem.k, problem.n)
    matrix = draw.scaled(draw.matrix(b_shape, recipe.b, problem.layout[1]), recipe.b_format, is_a=False)
    addend = draw.offsets(output_shape(problem), math.sqrt(problem.k)) if problem.accumulate else None
    scaled_a = draw.unquantized(a) if problem.quantize else draw.scaled(a, recipe.a_format, is_a=True)
    size = math.sqrt(problem.k)  # of the product
    if problem.activation != "none":  # far from zero every activation is a ReLU, and swiglu overflows fp16
        shrunk = scaled_a.scale if isinstance(scaled_a, Scaled) else scaled_a
        shrunk /= 2 ** round(math.log2(size))
        size = 1.0
    if problem.quantize and recipe.math == "fp8":
        assert isinstance(scaled_a, torch.Tensor) and isinstance(matrix, Scaled)
        draw.widen_range(scaled_a, matrix.scale, 2 ** round(math.log2(math.sqrt(problem.k) / size)))
    b = Biased(matrix, draw.offsets((*b_shape[:-2], problem.n), size)) if problem.bias else matrix
    if problem.sparse:
        scale = scaled_a.scale if isinstance(scaled_a, Scaled) else None
        return Values(replace(draw.pruned(a), scale=scale), b, addend)
    if groups:
        owners = [[g] * groups.rows[g] + [-1] * (room - groups.rows[g]) for g, room in enumerate(groups.room)]
        tables = (groups.starts, groups.rows, list(itertools.chain.from_iterable(owners)))
        starts, rows, row_group = (torch.tensor(t, dtype=torch.int32, device=device.id) for t in tables)
        return Values(Grouped(scaled_a, starts, rows, row_group), b)
    return Values(scaled_a, b, addend)


def _layer_values(problem: Problem, device: Device, seed: int, routings: int) -> Values:
    m, top_k, experts = problem.m, problem.top_k, problem.experts
    draws = [Draw(gemm, device, 2 * seed + index) for index, gemm in enumerate(problem.gemms)]
    gate_up, down = (
        draw.scaled(
            draw.matrix((experts, draw.problem.k, draw.problem.n), problem.recipe.b, "t"),
            problem.recipe.b_format,
            is_a=False,
        )
        for draw in draws
    )
    tokens = draws[0].matrix((m, problem.k), problem.a_format.element, "n")
    tokens = draws[0].unquantized(tokens) if problem.requantizes else tokens
    tokens /= 2 ** round(math.log2(problem.k) / 2)  # the gates are then of order 1, where silu is no ReLU

    generator = torch.Generator().manual_seed(seed)
    used, typical = torch.from_numpy(typical_routing(m, experts, top_k, problem.routing)).unique(
        return_inverse=True
    )
    names = used[:0]
    ids = torch.zeros(routings, cdiv(m * top_k, _ROUTING_ALIGNMENT) * _ROUTING_ALIGNMENT, dtype=torch.int32)
    weights = torch.zeros(ids.shape, dtype=torch.float32)
    for index in range(routings):
        if len(names) < len(used):  # until then, routings have no expert in common
            names = torch.randperm(experts, generator=generator)
        ids[index, : m * top_k] = names[typical[torch.randperm(m, generator=generator)]].flatten()
        names = names[len(used) :]
        # At most four times apart, so that no expert's part is lost in the others' rounding.
        shares = 4 ** torch.rand(m, top_k, generator=generator, dtype=torch.float32)
        weights[index, : m * top_k] = (shares / shares.sum(1, keepdim=True)).flatten()
    first = (each.to(device.id)[0, : m * top_k].view(m, top_k) for each in (ids, weights))
    return Values(Routed(tokens, *first), Experts(gate_up, down))


def nth_routing(a: Routed, index: int) -> Routed:
    """The same tokens with another of the routings that `make_values` laid end to end."""
    shift = index * cdiv(a.ids.numel(), _ROUTING_ALIGNMENT) * _ROUTING_ALIGNMENT
    ids, weights = (t.as_strided(t.shape, t.stride(), t.storage_offset() + shift) for t in (a.ids, a.weights))
    return Routed(a.tokens, ids, weights)
