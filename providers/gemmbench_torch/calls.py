"""One class for each torch call, with the constraints of that call."""

from abc import ABC, abstractmethod
from typing import Any

import torch

from gemmbench import (
    Config,
    Device,
    Grouped,
    Problem,
    Scaled,
    Sparse,
    Unsupported,
    cdiv,
    torch_dtype,
)


class Call(ABC):
    name: str
    returns_output = False

    def __init__(self, problem: Problem, device: Device) -> None:
        self.problem, self.device = problem, device
        self.out_type = torch_dtype(problem.out_dtype, device)

    @abstractmethod
    def unsupported(self) -> str | None: ...

    @abstractmethod
    def run(self, a: Any, b: Any, out: torch.Tensor) -> Any: ...

    def configs(self) -> list[Config]:
        return [{"library": {"nvidia": "cublas", "amd": "hipblaslt"}.get(self.device.vendor, "cpu")}]

    def setup(self, config: Config) -> None:
        libraries = dict.fromkeys(str(choice["library"]) for choice in self.configs())
        if config["library"] not in libraries:
            raise Unsupported(f"{self.name} runs on {' or '.join(libraries)} here, not {config['library']}")

    def pack(self, a: Any, b: Any) -> tuple[Any, Any]:
        return a, b

    def _single_only(self) -> str | None:
        if self.problem.batch > 1:
            return f"{self.name} has no batched form"
        return f"{self.name} cannot accumulate" if self.problem.accumulate else None


class Plain(Call):
    name = "torch.mm"

    def unsupported(self) -> str | None:
        if self.problem.dtype == "tf32" and not self.device.has_tf32:
            return f"{self.device.name} has no tf32"
        if self.problem.out_dtype != self.problem.recipe.a and not self.device.is_gpu:
            return "torch.mm takes out_dtype only on a GPU"
        return None

    def configs(self) -> list[Config]:
        if self.device.vendor != "nvidia":
            return super().configs()
        # By default cuBLAS may sum split-K parts in the output type. Its kernels for misaligned rows do,
        # and can then fail the check, so there the stricter setting contends too.
        risky = self.problem.out_dtype in ("fp16", "bf16") and self.problem.misaligned()
        strictness = (False, True) if risky else (False,)
        return [
            {"library": name, "fp32_reduction": strict}
            for strict in strictness
            for name in ("cublas", "cublaslt")
        ]

    def setup(self, config: Config) -> None:
        super().setup(config)
        problem = self.problem
        # The harness keeps these process-wide switches apart for each provider.
        torch.backends.cuda.matmul.allow_tf32 = problem.dtype == "tf32"
        if config.get("fp32_reduction"):
            torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
            torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
        if self.device.is_gpu:
            torch.backends.cuda.preferred_blas_library(str(config["library"]))
        self._options: dict[str, Any] = (
            {} if problem.out_dtype == problem.recipe.a else {"out_dtype": self.out_type}
        )

    def run(self, a: torch.Tensor, b: torch.Tensor, out: torch.Tensor) -> None:
        batched = self.problem.batch > 1
        if self.problem.accumulate:
            (torch.baddbmm if batched else torch.addmm)(out, a, b, **self._options, out=out)
        else:
            (torch.bmm if batched else torch.mm)(a, b, **self._options, out=out)


class Integer(Call):
    name = "torch._int_mm"

    def unsupported(self) -> str | None:
        problem = self.problem
        if problem.out_dtype != "int32":
            return "torch._int_mm gives only int32"
        if self.device.is_gpu:
            if problem.m <= 16:
                return "torch._int_mm needs M > 16"
            if problem.n % 8 or problem.k % 8:
                return "torch._int_mm needs N and K to be multiples of 8"
        return self._single_only()

    def run(self, a: torch.Tensor, b: torch.Tensor, out: torch.Tensor) -> None:
        torch._int_mm(a, b, out=out)


class Float8(Call):
    name = "torch._scaled_mm"

    def unsupported(self) -> str | None:
        problem, device = self.problem, self.device
        if problem.dtype == "bf16_fp8":
            return "torch has no call for bf16 activations with block-scaled fp8 weights"
        if not device.has_fp8:
            return f"{device.name} has no fp8 matrix units"
        if problem.dtype == "fp8_e5m2":
            return "torch._scaled_mm cannot multiply two e5m2 matrices"
        if problem.layout != "nt":
            return "torch._scaled_mm needs layout nt"
        if problem.n % 16 or problem.k % 16:
            return "torch._scaled_mm needs N and K to be multiples of 16"
        if problem.dtype == "fp8_row" and problem.out_dtype != "bf16":
            return "row-scaled torch._scaled_mm gives only bf16"
        if problem.dtype == "fp8_block":
            if device.capability != 90 or tuple(map(int, (torch.version.cuda or "13.0").split("."))) < (
                12,
                9,
            ):
                return "block-scaled torch._scaled_mm needs sm_90 and CUDA 12.9"
            if problem.m % 4:
                return "block-scaled cuBLAS needs M to be a multiple of 4"
        return self._single_only()

    def pack(self, a: Scaled, b: Scaled) -> tuple[Any, Any]:
        if self.problem.dtype != "fp8_block":
            return (a.data, a.scale.contiguous()), (b.data, b.scale.contiguous())
        # cuBLAS reads A's scales M-major, and B's K-major with each run padded to a multiple of four.
        # torch insists on an unpadded view, so the padded scales are laid under one.
        k_blocks, n_blocks = b.scale.shape
        padded = b.scale.new_ones(n_blocks, cdiv(k_blocks, 4) * 4)
        padded[:, :k_blocks] = b.scale.T
        b_scale = padded.as_strided((k_blocks, n_blocks), (1, k_blocks))
        return (a.data, a.scale.T.contiguous().T), (b.data, b_scale)

    def run(self, a: Any, b: Any, out: torch.Tensor) -> None:
        # Fast accumulation never promotes to fp32, which fails the check at long K.
        torch._scaled_mm(a[0], b[0], a[1], b[1], out_dtype=self.out_type, use_fast_accum=False, out=out)


class SemiStructured(Call):
    name = "torch._cslt_sparse_mm"
    returns_output = True

    def unsupported(self) -> str | None:
        problem, device = self.problem, self.device
        if device.capability < 80:
            return "cuSPARSELt needs an NVIDIA GPU from sm_80 on"
        if problem.recipe.scaled:
            return "torch gives cuSPARSELt no e5m2, and no fp8 scale that lives on the device"
        narrow = problem.dtype == "int8"
        if not narrow and problem.out_dtype != problem.dtype:
            return "torch._cslt_sparse_mm takes out_dtype only for 8-bit inputs"
        if narrow and problem.layout[1] != "t":
            return "cuSPARSELt needs a K-major B (layout nt or tt) for int8"
        sparse, dense = (32, 16) if narrow else (16, 8)
        if problem.m % sparse or problem.k % sparse or problem.n % dense:
            return f"cuSPARSELt needs M and K to be multiples of {sparse}, and N of {dense}"
        return self._single_only()

    def configs(self) -> list[Config]:
        return [{"library": "cusparselt", "algorithm": algorithm} for algorithm in range(6)]

    def setup(self, config: Config) -> None:
        super().setup(config)
        if not torch.backends.cusparselt.is_available():
            raise Unsupported("this build of torch has no cuSPARSELt")
        self._options: dict[str, Any] = {"alg_id": int(config["algorithm"])}
        if self.problem.out_dtype != self.problem.dtype:
            self._options["out_dtype"] = self.out_type

    def pack(self, a: Sparse, b: torch.Tensor) -> tuple[Any, Any]:
        return torch._cslt_compress(a.expand()), b

    def run(self, a: torch.Tensor, b: torch.Tensor, out: torch.Tensor) -> torch.Tensor:
        return torch._cslt_sparse_mm(a, b, **self._options)


class Experts(Call):
    name = "torch._grouped_mm"
    returns_output = True

    def unsupported(self) -> str | None:
        problem = self.problem
        assert problem.groups
        if problem.dtype != "bf16" or problem.out_dtype != "bf16":
            return "torch._grouped_mm has a kernel only for bf16 in and out"
        if self.device.capability not in (90, 100):
            return "torch._grouped_mm has a kernel only for sm_90 and sm_100"
        if problem.groups.kind == "masked":
            return "torch has no call for masked groups"
        return problem.misaligned()

    def configs(self) -> list[Config]:
        return [{"library": "cutlass"}]

    def pack(self, a: Grouped, b: torch.Tensor) -> tuple[Any, Any]:
        # The call knows only where groups end, so each group's padding counts as part of it.
        return (a.matrix, torch.cat([a.starts[1:], a.starts[-1:] + a.rows[-1:]])), b

    def run(self, a: Any, b: torch.Tensor, out: torch.Tensor) -> torch.Tensor:
        return torch._grouped_mm(a[0], b, offs=a[1])


def call_for(problem: Problem, device: Device) -> Call:
    if problem.groups:
        return Experts(problem, device)
    if problem.sparse:
        return SemiStructured(problem, device)
    if problem.recipe.scaled:
        return Float8(problem, device)
    return (Integer if problem.dtype == "int8" else Plain)(problem, device)
