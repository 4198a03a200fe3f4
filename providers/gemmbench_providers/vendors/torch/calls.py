"""One class for each dense torch call, with the constraints of that call."""

import math
from abc import ABC, abstractmethod
from typing import Any

import torch

from gemmbench import (
    DTYPES,
    ELEMENTS,
    Config,
    Device,
    Grouped,
    Packed,
    Problem,
    Scaled,
    Unsupported,
    cdiv,
    data_and_scale,
    matrix_and_bias,
    torch_dtype,
)
from gemmbench_providers.common.elements import is_int4


def _cuda_version() -> tuple[int, ...]:
    return tuple(map(int, (torch.version.cuda or "13.0").split(".")))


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

    def libraries(self) -> list[str]:
        return list(dict.fromkeys(str(choice["library"]) for choice in self.configs()))

    def setup(self, config: Config) -> None:
        libraries = self.libraries()
        if config["library"] not in libraries:
            raise Unsupported(f"{self.name} runs on {' or '.join(libraries)} here, not {config['library']}")

    def pack(self, a: Any, b: Any) -> tuple[Any, Any]:
        return a, b

    def fuses(self, problem: Problem) -> bool:
        """Whether this call, or its twin with a bias, has the whole epilogue of `problem`."""
        return False

    def _single_only(self) -> str | None:
        if self.problem.batch > 1:
            return f"{self.name} has no batched form"
        return f"{self.name} cannot accumulate" if self.problem.accumulate else None


class Plain(Call):
    name = "torch.mm"

    def unsupported(self) -> str | None:
        if self.problem.recipe.math == "tf32" and not self.device.has_tf32:
            return f"{self.device.name} has no tf32"
        if self.problem.out_dtype != self.problem.recipe.a and not self.device.is_gpu:
            return "torch.mm takes out_dtype only on a GPU"
        return None

    def configs(self) -> list[Config]:
        if self.device.vendor != "nvidia":
            return super().configs()
        # By default cuBLAS may sum split-K parts in the output type. Its kernels for misaligned rows do,
        # and can then fail the check, so there the stricter setting contends too.
        risky = ELEMENTS[self.problem.out_dtype].bits == 16 and self.problem.misaligned()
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
        torch.backends.cuda.matmul.allow_tf32 = problem.recipe.math == "tf32"
        if config.get("fp32_reduction"):
            torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
            torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
        if self.device.is_gpu:
            torch.backends.cuda.preferred_blas_library(str(config["library"]))
        self._options: dict[str, Any] = (
            {} if problem.out_dtype == problem.recipe.a else {"out_dtype": self.out_type}
        )

    def fuses(self, problem: Problem) -> bool:
        # On a CPU, _addmm_activation's gelu is the erf form, and a second pass.
        activations = ("none", "gelu") if self.device.is_gpu else ("none",)
        simple = problem.batch == 1 and problem.out_dtype == problem.recipe.a
        return simple and problem.bias and problem.activation in activations

    def run(self, a: torch.Tensor, b: Any, out: torch.Tensor) -> None:
        batched = self.problem.batch > 1
        if self.problem.activation == "gelu":
            torch._addmm_activation(b.bias, a, b.matrix, use_gelu=True, out=out)
        elif self.problem.bias:
            torch.addmm(b.bias, a, b.matrix, out=out)
        elif self.problem.accumulate:
            (torch.baddbmm if batched else torch.addmm)(out, a, b, **self._options, out=out)
        else:
            (torch.bmm if batched else torch.mm)(a, b, **self._options, out=out)


class Integer(Call):
    name = "torch._int_mm"

    def unsupported(self) -> str | None:
        problem = self.problem
        if problem.out_dtype != problem.recipe.accumulator:
            return "torch._int_mm gives only int32"
        if self.device.is_gpu:
            if problem.m <= 16:
                return "torch._int_mm needs M > 16"
            if problem.n % 8 or problem.k % 8:
                return "torch._int_mm needs N and K to be multiples of 8"
            if misaligned := problem.misaligned(4, output=False):
                return f"for cuBLASLt's int8, {misaligned}"
        return self._single_only()

    def run(self, a: torch.Tensor, b: torch.Tensor, out: torch.Tensor) -> None:
        torch._int_mm(a, b, out=out)


class Float8(Call):
    name = "torch._scaled_mm"

    def unsupported(self) -> str | None:
        problem, device, recipe = self.problem, self.device, self.problem.recipe
        if recipe.math != "fp8":
            return f"torch has no call for {recipe.a} activations with scaled {recipe.b} weights"
        if not device.has_fp8:
            return f"{device.name} has no fp8 tensor cores"
        if recipe.a == recipe.b == "fp8_e5m2" and device.vendor == "nvidia":
            return "on CUDA torch._scaled_mm cannot multiply two e5m2 matrices"
        # Only data-centre Blackwell transposes fp8, and only in cuBLASLt, which has no row scales there.
        if problem.layout != "nt" and not (device.capability // 10 == 10 and recipe.a_scaling == "tensor"):
            return "torch._scaled_mm needs layout nt"
        if problem.n % 16 or problem.k % 16:
            return "torch._scaled_mm needs N and K to be multiples of 16"
        if recipe.a_scaling == "row" and device.vendor == "amd" and problem.out_dtype != "bf16":
            return "on ROCm row-scaled torch._scaled_mm gives only bf16"
        if recipe.a_scaling == "block":
            if device.capability != 90 or _cuda_version() < (12, 9):
                return "block-scaled torch._scaled_mm needs sm_90 and CUDA 12.9"
            if problem.m % 4:
                return "block-scaled cuBLAS needs M to be a multiple of 4"
        return problem.misaligned() or self._single_only()

    def fuses(self, problem: Problem) -> bool:
        simple = problem.out_dtype == "bf16" and problem.recipe.a_scaling != "block"
        return simple and problem.bias and problem.activation == "none"

    def pack(self, a: Scaled, b: Any) -> tuple[Any, Any]:
        b, bias = matrix_and_bias(b)
        if self.problem.recipe.a_scaling != "block":
            return (a.data, a.scale.contiguous()), (b.data, b.scale.contiguous(), bias)
        # cuBLAS reads A's scales M-major, and B's K-major with each run padded to a multiple of four.
        # torch insists on an unpadded view, so the padded scales are laid under one.
        k_blocks, n_blocks = b.scale.shape
        padded = b.scale.new_ones(n_blocks, cdiv(k_blocks, 4) * 4)
        padded[:, :k_blocks] = b.scale.T
        b_scale = padded.as_strided((k_blocks, n_blocks), (1, k_blocks))
        return (a.data, a.scale.T.contiguous().T), (b.data, b_scale, bias)

    def run(self, a: Any, b: Any, out: torch.Tensor) -> None:
        torch._scaled_mm(
            a[0],
            b[0],
            a[1],
            b[1],
            b[2],
            out_dtype=self.out_type,
            use_fast_accum=self.problem.fast_accum,
            out=out,
        )


class Int4(Call):
    """Its weights are (q - 8) * scale + offset, with the offset in A's type."""

    name = "torch._weight_int4pack_mm"
    returns_output = True

    def unsupported(self) -> str | None:
        problem, device = self.problem, self.device
        if not is_int4(problem.recipe.b):
            return f"torch has no call for {problem.recipe.a} activations with {problem.recipe.b} weights"
        if device.is_gpu and (problem.recipe.a != "bf16" or 0 < device.capability < 80):
            return f"on a GPU {self.name} takes only bf16, from sm_80 on"
        multiple = 8 if device.vendor == "nvidia" else 16
        if problem.layout != "nt" or problem.n % multiple:
            return f"{self.name} needs layout nt, and N to be a multiple of {multiple}"
        return self._single_only()

    def configs(self) -> list[Config]:
        return [{"library": "tinygemm"}] if self.device.is_gpu else super().configs()

    def pack(self, a: torch.Tensor, b: Packed) -> tuple[Any, Any]:
        offset = (0 if b.zero is None else 8 - b.zero.float()) * b.scale.float()
        scales = torch.stack([b.scale, offset.to(a.dtype)], -1).contiguous()
        if not self.device.is_gpu:
            return a, (torch._convert_weight_to_int4pack_for_cpu(b.codes().T.int().contiguous(), 1), scales)
        first_high = (b.data << 4 | b.data >> 4).T.contiguous()
        k_tiles = math.gcd(self.problem.k, 128) // 16  # as many as one load can take
        return a, (torch._convert_weight_to_int4pack(first_high, k_tiles), scales)

    def run(self, a: torch.Tensor, b: Any, out: torch.Tensor) -> torch.Tensor:
        multiply = torch._weight_int4pack_mm if self.device.is_gpu else torch._weight_int4pack_mm_for_cpu
        return multiply(a, b[0], self.problem.scale_block, b[1])


class GroupedCall(Call):
    """Its calls take any row counts, so their users lay the groups end to end, with no padding."""

    name = "torch._grouped_mm"
    returns_output = True

    def unsupported(self) -> str | None:
        problem, recipe, major = self.problem, self.problem.recipe, self.device.capability // 10
        assert problem.groups
        if recipe == DTYPES["fp8_row"]:
            if major != 9 and not self.device.fnuz:
                return "torch has grouped fp8_row kernels only for sm_90 and gfx942"
            if problem.out_dtype != "bf16" or problem.layout != "nt" or problem.n % 16:
                return "torch._scaled_grouped_mm needs a bf16 output, layout nt, and N to be a multiple of 16"
        elif problem.dtype not in ("bf16", "fp16", "fp32", "tf32"):
            return f"torch has no grouped call for {problem.dtype}"
        elif problem.out_dtype != recipe.a:
            return f"{self.name} gives only its operands' type"
        elif loop := self._only_loops():
            return loop
        if problem.groups.kind == "masked":
            # The dispatcher fixes this layout, so gathering the rows would be work for every call.
            return "torch has no call for masked groups"
        if problem.groups.count >= 1024 and self.device.vendor == "nvidia":
            return "torch's grouped kernels take fewer than 1024 groups"
        return problem.misaligned()

    def _only_loops(self) -> str | None:
        """Where torch has no grouped kernel it still takes the call, but no graph can capture it."""
        dtype, device = self.problem.dtype, self.device
        loop = f"for {dtype} on {device.arch} {self.name} reads the row counts on the host and loops over mm"
        if device.vendor == "amd":
            return f"{loop}; the CK kernel of some builds is not called"
        if device.capability // 10 not in (9, 10) or dtype not in ("bf16", "fp16"):
            return loop
        has_cublaslt = hasattr(torch.backends.cuda.matmul, "prefer_cublaslt_grouped_gemm")
        if dtype == "fp16" and not (has_cublaslt and _cuda_version() >= (13, 3)):
            return f"{loop}; its fp16 kernel needs a torch after 2.13, built for CUDA 13.3"
        return None

    def configs(self) -> list[Config]:
        if self.device.vendor == "amd":
            return [{"library": "fbgemm"}]
        return [{"library": "cublaslt" if self.problem.dtype == "fp16" else "cutlass"}]

    def pack(self, a: Grouped, b: Any) -> tuple[Any, Any]:
        (a_data, a_scale), (b_data, b_scale) = data_and_scale(a), data_and_scale(b)
        if a_scale is not None and b_scale is not None:
            a_scale, b_scale = a_scale.flatten(), b_scale.flatten(1).contiguous()
        return (a_data, a_scale, a.rows.cumsum(0, dtype=torch.int32)), (b_data, b_scale)

    def run(self, a: Any, b: Any, out: torch.Tensor) -> torch.Tensor:
        (a_data, a_scale, ends), (b_data, b_scale) = a, b
        if a_scale is None:
            return torch._grouped_mm(a_data, b_data, offs=ends)
        return torch._scaled_grouped_mm(
            a_data,
            b_data,
            a_scale,
            b_scale,
            offs=ends,
            out_dtype=self.out_type,
            use_fast_accum=self.problem.fast_accum,
        )
