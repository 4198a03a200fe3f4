"""The adapter. TileLang itself is imported only once it is needed, so that its absence can be reported."""

from collections.abc import Sequence
from typing import Any

from gemmbench import Config, Device, InputError, Problem, Provider, Unsupported, apply_pins
from gemmbench_tilelang import rules
from gemmbench_tilelang.config import KERNELS, Tiling, meta_word


class TileLangProvider(Provider):
    name = "tilelang"

    def unavailable(self, device: Device) -> str | None:
        if device.capability < 80:
            return f"these kernels need an NVIDIA GPU from sm_80 on, not {device.name}"
        try:
            from tilelang.contrib.nvcc import get_cuda_version

            import gemmbench_tilelang.launch  # noqa: F401

            get_cuda_version()
        except Exception as error:
            return (
                f"{type(error).__name__}: {error}; pip install 'tilelang>=0.1.16', and put nvcc on the PATH"
            )
        return None

    def version(self, device: Device) -> str:
        import tilelang

        return tilelang.__version__

    def unsupported(self, problem: Problem, device: Device) -> str | None:
        if problem.dtype == "fp32":
            return "TileLang's T.gemm runs fp32 operands as tf32"
        if problem.groups:
            return "this provider has no grouped kernel"
        if problem.recipe.b.startswith("fp8") and not device.has_fp8:
            return f"{device.name} has no fp8"
        if problem.sparse and problem.k % (2 * meta_word(problem)):
            return f"the sparse matrix instruction needs K to be a multiple of {2 * meta_word(problem)}"
        return None

    def configs(self, problem: Problem, device: Device) -> Sequence[Config]:
        return [tiling.as_config() for tiling in rules.candidates(problem, device)]

    def pin(self, problem: Problem, device: Device, pins: Config) -> Config:
        """The persistent kernel takes few tile sizes, so it must be named, or a key of its own."""
        kernel = pins.get("kernel") or ("persistent" if pins.keys() & {"multicast", "out_stages"} else None)
        if kernel is None:
            kernels = (config["kernel"] for config in self.configs(problem, device))
            kernel = next((name for name in kernels if name != "persistent"), "tiled")
        if kernel not in KERNELS:
            raise InputError(f"unknown kernel {kernel!r}; choose from: {', '.join(KERNELS)}")
        config = rules.guess(str(kernel), problem, device).as_config()
        for key in pins.keys() & {"split_k", "operands", "group_m"} - config.keys():
            raise Unsupported(f"the {kernel} kernel has no {key}")
        return apply_pins(config, pins)

    def setup(self, problem: Problem, device: Device, config: Config) -> None:
        from gemmbench_tilelang.launch import Launcher

        tiling = Tiling(**config)  # type: ignore[arg-type]
        if reason := tiling.invalid(problem, device):
            raise Unsupported(reason)
        self._launcher = Launcher(problem, device, tiling)

    def pack(self, a: Any, b: Any) -> tuple[Any, Any]:
        return self._launcher.pack(a, b)

    def run(self, a: Any, b: Any, out: Any) -> None:
        self._launcher(a, b, out)
