"""Give a provider's `run` the arrays of JAX, CuPy or NumPy. They are views of torch's tensors, not copies."""

import functools
import importlib
import os
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch

from gemmbench.core.device import Device
from gemmbench.core.errors import InputError, one_line, unknown
from gemmbench.core.operands import map_tensors
from gemmbench.core.provider import Provider, Unsupported

_JAX_CARD = "GEMMBENCH_JAX_CARD"


class Bridge(ABC):
    """Takes the place of one provider's `run` and `unpack`."""

    name: str
    uncapturable = ""
    """Why its calls cannot be recorded in torch's CUDA graph."""

    def __init__(self, provider: Any, device: Device) -> None:
        self._run, self._unpack, self._device = provider.run, provider.unpack, device
        self._returns = provider.returns_output
        self._views: dict[tuple[int, int], Any] = {}
        vars(provider).update(run=self.run, unpack=self.unpack)

    @classmethod
    @abstractmethod
    def unavailable(cls, device: Device) -> str | None: ...

    @abstractmethod
    def _from_torch(self, tensor: torch.Tensor) -> Any: ...

    def _view(self, tensor: torch.Tensor, _: str = "") -> Any:
        """Made once for each tensor, so that it is in no timed call, and dropped with that tensor."""
        key = id(tensor), tensor.data_ptr()
        if key not in self._views:
            try:
                self._views[key] = self._from_torch(tensor.data)  # an alias, which lets `tensor` die
            except (TypeError, NotImplementedError) as error:
                kind = str(tensor.dtype).removeprefix("torch.")
                raise Unsupported(f"{self.name} cannot take {kind}: {one_line(str(error), 200)}") from error
            weakref.finalize(tensor, _forget, weakref.ref(self), key)
        return self._views[key]

    def _refuse_capture(self) -> None:
        if torch.cuda.is_current_stream_capturing():
            raise InputError(f"cannot be captured in a CUDA graph: {self.uncapturable}")

    def run(self, a: Any, b: Any, out: torch.Tensor) -> Any:
        view = self._view
        return self._run(map_tensors(a, view), map_tensors(b, view), None if self._returns else view(out))

    def unpack(self, result: Any) -> Any:
        result = self._unpack(result)
        return torch.from_dlpack(result) if hasattr(result, "__dlpack__") else result


def _forget(bridge: Callable[[], Bridge | None], key: tuple[int, int]) -> None:
    if alive := bridge():
        alive._views.pop(key, None)


class _NumPy(Bridge):
    name = "NumPy"

    @classmethod
    def unavailable(cls, device: Device) -> str | None:
        return "it takes NumPy arrays, so give --device cpu" if device.is_gpu else None

    def _from_torch(self, tensor: torch.Tensor) -> Any:
        return tensor.numpy()


class _CuPy(Bridge):
    """It works on torch's current stream, so the order of the two libraries' kernels needs no waiting."""

    name = "CuPy"
    uncapturable = "CuPy has a memory pool of its own, and refuses cuBLAS calls during a capture"

    def __init__(self, provider: Any, device: Device) -> None:
        super().__init__(provider, device)
        self._streams: dict[int, Any] = {}

    @classmethod
    def unavailable(cls, device: Device) -> str | None:
        return None if device.is_gpu else "it takes CuPy arrays, which need a GPU"

    def _from_torch(self, tensor: torch.Tensor) -> Any:
        return importlib.import_module("cupy").from_dlpack(tensor)

    def _on_torchs_stream(self) -> Any:
        if (stream := torch.cuda.current_stream().cuda_stream) not in self._streams:
            cuda = importlib.import_module("cupy").cuda
            self._streams[stream] = cuda.ExternalStream(stream) if stream else cuda.Stream.null
        return self._streams[stream]

    def run(self, a: Any, b: Any, out: torch.Tensor) -> Any:
        self._refuse_capture()
        with self._on_torchs_stream():
            return super().run(a, b, out)

    def unpack(self, result: Any) -> Any:
        with self._on_torchs_stream():
            return super().unpack(result)


class _Jax(Bridge):
    """JAX cannot be given a stream, so a call waits for torch's, and then for its own result.

    JAX's arrays are row-major. A column-major operand enters `jax.jit` as it is stored, and is transposed in
    there, where XLA folds that into the product, as it does for a model's `x @ w.T`.
    """

    name = "JAX"
    uncapturable = "JAX launches on a stream of its own"
    _jitted: Any = None

    @classmethod
    def unavailable(cls, device: Device) -> str | None:
        try:
            _import_jax().devices("gpu" if device.is_gpu else "cpu")
        except RuntimeError as error:
            return f"JAX cannot use {device.name}; install its plugin, such as jax[cuda13]: {error}"
        return None

    def _from_torch(self, tensor: torch.Tensor) -> Any:
        stored = tensor.mT if _is_transposed(tensor) else tensor
        return _import_jax().dlpack.from_dlpack(stored, copy=False)

    def _jit(self, a: Any, b: Any) -> Any:
        if not self._returns:
            raise InputError("JAX's arrays cannot be written to: take (a, b), and return the product")
        likes, run = map_tensors((a, b), lambda tensor, _: torch.empty_like(tensor, device="meta")), self._run

        def call(*arrays: Any) -> Any:
            stored = iter(arrays)
            operands = map_tensors(likes, lambda t, _: next(stored).mT if _is_transposed(t) else next(stored))
            return run(*operands, None)

        return _import_jax().jit(call)

    def run(self, a: Any, b: Any, out: torch.Tensor) -> Any:
        if self._device.is_gpu:
            self._refuse_capture()
            torch.cuda.current_stream().synchronize()
        self._jitted = self._jitted or self._jit(a, b)
        arrays: list[Any] = []
        for operand in (a, b):
            map_tensors(operand, lambda tensor, _: arrays.append(self._view(tensor)))
        result = self._jitted(*arrays)
        return result.block_until_ready() if hasattr(result, "block_until_ready") else result


@functools.cache
def _import_jax() -> Any:
    jax = importlib.import_module("jax")
    importlib.import_module("jax.dlpack")
    if card := os.environ.get(_JAX_CARD):  # JAX itself reads no variable for this
        jax.config.update("jax_cuda_visible_devices", card)
    return jax


def _is_transposed(tensor: torch.Tensor) -> bool:
    return tensor.ndim > 1 and not tensor.is_contiguous() and tensor.mT.is_contiguous()


BRIDGES: dict[str, type[Bridge]] = {"jax": _Jax, "cupy": _CuPy, "numpy": _NumPy}


def bridge_for(kind: type[Provider]) -> type[Bridge] | None:
    if kind.framework not in ("torch", *BRIDGES):
        raise InputError(
            f"{kind.name} has an {unknown('framework', str(kind.framework), ['torch', *BRIDGES])}"
        )
    return BRIDGES.get(kind.framework)


def sharing_variables(device: Device) -> dict[str, str]:
    """For a worker. JAX would take three quarters of the card's memory, and open every other card too."""
    if not device.is_gpu:
        return {"JAX_PLATFORMS": "cpu"}
    card = {_JAX_CARD: str(device.index)} if torch.cuda.device_count() > 1 else {}
    return {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", **card}
