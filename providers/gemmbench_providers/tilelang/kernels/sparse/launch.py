"""The sparse kernel's metadata."""

import torch

from gemmbench import Sparse
from gemmbench_providers.tilelang.kernels.sparse.config import meta_word
from gemmbench_providers.tilelang.kernels.sparse.kernel import sparse
from gemmbench_providers.tilelang.launch import TileLangLauncher


class Launcher(TileLangLauncher):
    program = staticmethod(sparse)

    def a_extras(self, a: Sparse) -> list[torch.Tensor]:
        return [a.meta.view(getattr(torch, f"int{meta_word(self.problem)}"))]
