"""torch's call for 2:4 sparsity."""

from functools import lru_cache
from typing import Any

import torch

from gemmbench import Config, Device, Problem, Sparse, Unsupported, torch_dtype
from gemmbench_providers.vendors.torch.calls import Call

_SURE_SPARSE_ALGORITHMS = 4  # every release of cuSPARSELt has these
_UNSPLIT = (1, -1)  # torch's default split_k and split_k_mode


@lru_cache(maxsize=256)
def _search_sparse(problem: Problem, device: Device) -> tuple[int, int, int, int]:
    """The algorithm, split_k and split_k_mode that cuSPARSELt finds fastest, and its count of algorithms."""
    a = torch.zeros(problem.m, problem.k, dtype=torch_dtype(problem.recipe.a, device), device=device.id)
    b = a.new_zeros(problem.k, problem.n) if problem.layout[1] == "n" else a.new_zeros(problem.n, problem.k).T
    out_type = None if problem.out_dtype == problem.recipe.a else torch_dtype(problem.out_dtype, device)
    library: Any = torch._C._cusparselt
    return library.mm_search(torch._cslt_compress(a), b, None, None, out_type, False)


class SemiStructured(Call):
    name = "torch._cslt_sparse_mm"
    returns_output = True

    def unsupported(self) -> str | None:
        problem, device = self.problem, self.device
        if device.capability < 80:
            return "cuSPARSELt needs an NVIDIA GPU from sm_80 on"
        if problem.recipe.scaled:
            return "torch gives cuSPARSELt no e5m2, and no fp8 scale that lives on the device"
        narrow = problem.recipe.a_format.bits == 8
        if not narrow and problem.out_dtype != problem.recipe.a:
            return "torch._cslt_sparse_mm takes out_dtype only for 8-bit inputs"
        if narrow and problem.layout[1] != "t":
            return "cuSPARSELt needs a K-major B (layout nt or tt) for int8"
        sparse, dense = (32, 16) if narrow else (16, 8)
        if problem.m % sparse or problem.k % sparse or problem.n % dense:
            return f"cuSPARSELt needs M and K to be multiples of {sparse}, and N of {dense}"
        return self._single_only()

    def configs(self) -> list[Config]:
        """Algorithm 0, the winner of cuSPARSELt's own search, and then all the others."""
        searched, count = [], _SURE_SPARSE_ALGORITHMS
        if torch.cuda.is_available() and torch.backends.cusparselt.is_available():
            *winner, count = _search_sparse(self.problem, self.device)
            searched.append(tuple(winner))
        plain = [(algorithm, *_UNSPLIT) for algorithm in range(count)]
        return [
            {"library": "cusparselt", "algorithm": algorithm, "split_k": split_k, "split_k_mode": mode}
            for algorithm, split_k, mode in dict.fromkeys([*plain[:1], *searched, *plain])
        ]

    def libraries(self) -> list[str]:
        return ["cusparselt"]

    def setup(self, config: Config) -> None:
        super().setup(config)
        if not torch.backends.cusparselt.is_available():
            raise Unsupported("this build of torch has no cuSPARSELt")
        self._options: dict[str, Any] = {"alg_id": int(config["algorithm"])}
        self._options |= {key: config[key] for key in ("split_k", "split_k_mode") if key in config}
        if self.problem.out_dtype != self.problem.recipe.a:
            self._options["out_dtype"] = self.out_type

    def pack(self, a: Sparse, b: torch.Tensor) -> tuple[Any, Any]:
        return torch._cslt_compress(a.expand()), b

    def run(self, a: torch.Tensor, b: torch.Tensor, out: torch.Tensor) -> torch.Tensor:
        return torch._cslt_sparse_mm(a, b, **self._options)
