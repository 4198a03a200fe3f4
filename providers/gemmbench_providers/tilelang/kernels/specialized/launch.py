"""The persistent kernel's grid, workspace, compiler options and layout of scales."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from tilelang import PassConfigKey
from torch.nn.functional import pad

from gemmbench import SCALE_BLOCK, Device, Grouped, Groups, Problem, Sparse, cdiv, data_and_scale
from gemmbench_providers.common.scales import scales_by_step
from gemmbench_providers.common.schedule import MMA_M, SplitKMode
from gemmbench_providers.tilelang.kernels.sparse.config import meta_word
from gemmbench_providers.tilelang.kernels.specialized.config import META_WORDS, SpecializedConfig
from gemmbench_providers.tilelang.kernels.specialized.kernel import specialized
from gemmbench_providers.tilelang.kernels.specialized.roles import Build
from gemmbench_providers.tilelang.launch import BRIEF_PROOFS, TileLangLauncher

_FIRST_TWO = 0x4444  # metadata that keeps the first two of each four


class Launcher(TileLangLauncher):
    program = staticmethod(specialized)

    def __init__(self, problem: Problem, device: Device, config: SpecializedConfig) -> None:
        super().__init__(problem, device, config)
        self.config, schedule = config, config.schedule(problem, device)
        blocks = config.blocks(problem, device)
        shared = self.built_with(problem, device, config).mode is SplitKMode.SHARED and schedule.parts > 1
        splitting, groups = blocks if shared else 1, problem.groups.count if problem.groups else 1
        self.reserve((splitting, config.height // 16, 16 * config.breadth), splitting * 12 * 8, used=shared)
        self._sizes = blocks, schedule.items, schedule.whole_tiles, schedule.parts
        self._no_scales = self._no_scale, self._no_scale.repeat(groups, 1, 1)

    @staticmethod
    def pass_configs(config: SpecializedConfig) -> dict[str, Any]:
        """It has its own roles and barriers, and its buffers are all live at once."""
        return {
            PassConfigKey.TL_DISABLE_WARP_SPECIALIZED: True,
            PassConfigKey.TL_DISABLE_THREAD_STORAGE_SYNC: True,
            PassConfigKey.TL_DISABLE_SHARED_MEMORY_REUSE: True,
            **BRIEF_PROOFS,
        }

    @staticmethod
    def built_with(problem: Problem, device: Device, config: SpecializedConfig) -> Build:
        return Build(
            **vars(replace(config, split_k=min(config.split_k, 2))),
            cluster_parts=config.clustered_parts(problem, device),
            ahead=config.looks_ahead(problem, device),
            products=config.queued_products(problem),
        )

    @staticmethod
    def built_for(problem: Problem, config: SpecializedConfig) -> Problem:
        """The sizes are arguments."""
        rows = config.loaded_rows(problem)
        return replace(problem, m=rows, n=2, k=16, groups=problem.groups and Groups((rows,)))

    def pack(self, a: Any, b: Any) -> tuple[Any, Any]:
        data, scale = data_and_scale(a)
        if scale is not None:
            multiple = self.config.block_m if self.problem.recipe.a_scaling == "block" else 1
            scale = _dense(scales_by_step(scale, cdiv(len(scale), multiple) * multiple)[None])
        tables = [a.starts, a.rows] if isinstance(a, Grouped) else []
        if isinstance(a, Sparse):
            tables = [*self.tables(tables), self._meta_by_step(a.meta)]
        return (data, scale, tables), self.pack_weights(b)

    def _meta_by_step(self, meta: torch.Tensor) -> torch.Tensor:
        """[steps, m_subs, words]. TMA would be slow to fetch a few bytes from each row."""
        fours = self.config.block_k // 16
        padded = pad(meta, (0, -meta.shape[1] % fours, 0, -len(meta) % MMA_M), value=_FIRST_TWO)
        runs = padded.view(getattr(torch, f"int{meta_word(self.problem)}")).unflatten(1, (-1, META_WORDS))
        return _dense(runs.transpose(0, 1).unflatten(1, (-1, MMA_M)).flatten(2))

    def pack_weights(self, b: Any) -> Any:
        data, scale = data_and_scale(b)
        if scale is not None:
            scale = scale.mT.reshape(-1, *scale.mT.shape[-2:])  # [groups, N blocks, K blocks]
            if self.problem.recipe.b_scaling == "block":
                scale = scale[:, self._scale_columns().to(scale.device)].flatten(0, 1).T[None]
            scale = _dense(scale)
        return data.mT.flatten(0, -2), scale, self.bias(b)

    def __call__(self, a: Any, b: Any, out: torch.Tensor) -> None:
        (a_data, a_scale, tables), (b_data, b_scale, bias) = a, b
        scales = self._no_scales if a_scale is None else (a_scale, b_scale)
        self._kernel(
            a_data, b_data, *scales, out, *self.tables(tables, 4), *self.last_arguments(bias), *self._sizes
        )

    def _scale_columns(self) -> torch.Tensor:
        """For each slot of each tile, the block of B whose scale it holds."""
        problem, config = self.problem, self.config
        n, width = problem.out_columns, config.out_width(problem)
        slots = config.scale_span(problem) * torch.arange(config.scale_slots(problem))
        columns = torch.arange(0, n, width)[:, None] + slots // width * n + slots % width
        return columns.flatten().clamp(max=problem.n - 1) // SCALE_BLOCK


class GatheringLauncher(Launcher):
    program = staticmethod(partial(specialized, gathers=True))


def _dense(tensor: torch.Tensor) -> torch.Tensor:
    """With the strides that TileLang expects, on dimensions of size 1 too."""
    return tensor.flatten().view(tensor.shape)
