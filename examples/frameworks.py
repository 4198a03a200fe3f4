"""Functions of other frameworks' arrays. Each imports its own, so that the others need not be installed.

gemmbench run --shape 4096x4096x4096 --dtype fp16 --providers torch,jax,examples/frameworks.py:with_cupy
"""

from typing import Any


def with_numpy(a: Any, b: Any, out: Any) -> None:
    import numpy as np

    np.matmul(a, b, out=out)


def with_cupy(a: Any, b: Any, out: Any) -> None:
    import cupy

    cupy.dot(a, b, out=out)


def with_jax(a: Any, b: Any) -> Any:
    import jax.numpy as jnp

    return jnp.einsum("mk,kn->mn", a, b, precision="highest" if a.dtype == jnp.float32 else None)
