"""The adapter. XLA times cuBLAS and its own Triton GEMMs as it compiles, and keeps the fastest."""

from importlib.util import find_spec
from typing import Any

from gemmbench import Config, Device, Problem, Provider, torch_dtype


class JaxProvider(Provider):
    name = "jax"
    framework = "jax"
    returns_output = True

    def unavailable(self, device: Device) -> str | None:
        return None if find_spec("jax") else "JAX is not installed: pip install jax, or jax[cuda13] for a GPU"

    def version(self, device: Device) -> str:
        import jax

        return str(jax.__version__)

    def unsupported(self, problem: Problem, device: Device) -> str | None:
        if problem.dtype not in ("fp32", "tf32", "fp16", "bf16", "int8") or problem.out_dtype == "int8":
            return "jnp.matmul takes no scales, and does not saturate an int8 output"
        if problem.sparse or problem.groups or problem.accumulate:
            return "jnp.matmul is a dense product into a new array: no sparsity, groups or accumulate"
        if problem.dtype == "tf32" and not device.has_tf32:
            return f"{device.name} has no tf32"
        return None

    def setup(self, problem: Problem, device: Device, config: Config) -> None:
        self._precision = "highest" if problem.dtype == "fp32" else "default"  # the default allows tf32
        self._out_type = str(torch_dtype(problem.out_dtype, device)).removeprefix("torch.")

    def run(self, a: Any, b: Any, out: None) -> Any:
        import jax.numpy as jnp

        return jnp.matmul(a, b, precision=self._precision, preferred_element_type=self._out_type)
