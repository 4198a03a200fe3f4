"""The calls into cuBLASLt. Importing this module needs nvmath-python.

The library is column-major, so it is asked for out^T = B^T A^T: its A is the problem's B, and the reverse.
"""

import contextlib
import ctypes
import weakref
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np
import torch
from nvmath.bindings import cublasLt as lt

from gemmbench import ELEMENTS, Device, InputError, Problem, Unsupported, Workspace
from gemmbench_providers.vendors.cublaslt.algorithm import WORKSPACE_BYTES, Algorithm
from gemmbench_providers.vendors.cublaslt.constraints import CUDA_TYPES, launched_rows

_Desc, _Config, _Cap = lt.MatmulDescAttribute, lt.MatmulAlgoConfigAttribute, lt.MatmulAlgoCapAttribute
_Scale = lt.MatmulMatrixScale

# From cublas_api.h. nvmath names these only in its cuBLAS module, which is slow to import.
_COMPUTE_32F, _COMPUTE_32I, _COMPUTE_TF32 = 68, 72, 77
_REFUSALS = (7, 8, 15)  # the statuses INVALID_VALUE, ARCH_MISMATCH and NOT_SUPPORTED

_SCALE_MODES = {
    "tensor": (_Scale.SCALAR_32F, _Scale.SCALAR_32F),
    "row": (_Scale.OUTER_VEC_32F, _Scale.OUTER_VEC_32F),
    "block": (_Scale.BLK128x128_32F, _Scale.VEC128_32F),
}
_EPILOGUES = {
    (True, "none"): lt.Epilogue.BIAS,
    (False, "gelu"): lt.Epilogue.GELU,
    (True, "gelu"): lt.Epilogue.GELU_BIAS,
}
_ATTRIBUTES = {
    "algo": _Config.ID,
    "tile": _Config.TILE_ID,
    "stages": _Config.STAGES_ID,
    "split_k": _Config.SPLITK_NUM,
    "reduction": _Config.REDUCTION_SCHEME,
    "swizzle": _Config.CTA_SWIZZLING,
    "custom": _Config.CUSTOM_OPTION,
    "inner_shape": _Config.INNER_SHAPE_ID,
    "cluster": _Config.CLUSTER_SHAPE_ID,
}
_NAMES = {
    key: {int(member): member.name.removeprefix(prefix).lower() for member in enum}
    for key, enum, prefix in (
        ("tile", lt.MatmulTile, "TILE_"),
        ("stages", lt.MatmulStages, "STAGES_"),
        ("reduction", lt.ReductionScheme, ""),
        ("inner_shape", lt.MatmulInnerShape, ""),
        ("cluster", lt.ClusterShape, "SHAPE_"),
    )
}
_IDS = {key: {name: number for number, name in names.items()} for key, names in _NAMES.items()}
_CLUSTERS = ("1x1x1", "2x1x1", "1x2x1", "2x2x1", "4x1x1", "1x4x1")


def version() -> str:
    number = lt.get_version()
    return f"{number // 10000}.{number // 100 % 100}.{number % 100}"


@cache
def handle(device: Device) -> int:
    with torch.cuda.device(device.id):
        return lt.create()


@cache
def _workspace(device: Device) -> Workspace[torch.Tensor]:
    """One for all problems, since it is large."""
    return Workspace(device, lambda: torch.empty(WORKSPACE_BYTES, dtype=torch.uint8, device=device.id))


@contextlib.contextmanager
def _declining(what: str) -> Iterator[None]:
    try:
        yield
    except lt.cuBLASLtError as error:
        if error.status not in _REFUSALS:
            raise
        raise Unsupported(f"cuBLASLt refuses {what} ({lt.get_status_name(error.status)})") from None


def _put(setter: Callable[..., None], target: int, attribute: int, value: Any) -> None:
    setter(target, attribute, ctypes.addressof(value), ctypes.sizeof(value))


def _name(key: str, number: int) -> int | str:
    """A library newer than the bindings has values that they cannot name."""
    return _NAMES[key].get(number, f"id{number}") if key in _NAMES else number


def _number(key: str, value: Any) -> int:
    if key not in _IDS:
        number = value
    elif value.startswith("id") and value[2:].isdecimal():
        number = int(value[2:])
    else:
        number = _IDS[key].get(value.lower())
    limits = np.iinfo(lt.get_matmul_algo_config_attribute_dtype(_ATTRIBUTES[key]))
    if number is None or not limits.min <= number <= limits.max:
        examples = f"; its values include {', '.join(list(_IDS[key])[:4])}" if key in _IDS else ""
        raise InputError(f"cuBLASLt has no {key} {value!r}{examples}")
    return number


def _describe(algo: np.ndarray) -> Algorithm:
    values: dict[str, Any] = {}
    written = ctypes.c_size_t()
    for key, attribute in _ATTRIBUTES.items():
        value = np.zeros(1, lt.get_matmul_algo_config_attribute_dtype(attribute))
        lt.matmul_algo_config_get_attribute(
            algo.ctypes.data, attribute, value.ctypes.data, value.nbytes, ctypes.addressof(written)
        )
        values[key] = _name(key, value.item())
    return Algorithm(**values)


def _capability(algo: np.ndarray, attribute: int) -> list[int]:
    """The values of a capability that is one 32-bit number, or a list of them."""
    size = ctypes.c_size_t()
    with contextlib.suppress(Unsupported), _declining("this capability"):
        lt.matmul_algo_cap_get_attribute(algo.ctypes.data, attribute, 0, 0, ctypes.addressof(size))
    values = np.zeros(size.value // 4, np.int32)
    if len(values):
        lt.matmul_algo_cap_get_attribute(
            algo.ctypes.data, attribute, values.ctypes.data, values.nbytes, ctypes.addressof(size)
        )
    return values.tolist()


class Matmul:
    """One problem's descriptors, which all of its algorithms share."""

    def __init__(self, problem: Problem, device: Device) -> None:
        recipe = problem.recipe
        self._handle, self._index = handle(device), device.index
        self._workspace = _workspace(device)
        anywhere = self._workspace.get().data_ptr()
        self._algos: dict[Algorithm, np.ndarray] = {}

        compute = _COMPUTE_32I if recipe.exact else _COMPUTE_TF32 if recipe.math == "tf32" else _COMPUTE_32F
        integer = problem.out_dtype == recipe.accumulator and recipe.exact
        scalar, scalar_type = (ctypes.c_int32, "int32") if integer else (ctypes.c_float, "fp32")
        self._scalars = scalar(1), scalar(int(problem.accumulate))
        self._alpha, self._beta = map(ctypes.addressof, self._scalars)
        # C is never fp8. With such an output nothing is added, so C is described but not given.
        self._has_c = recipe.exact or ELEMENTS[problem.out_dtype].bits > 8
        elements = (recipe.b, recipe.a, problem.out_dtype if self._has_c else "bf16", problem.out_dtype)
        self._types = (compute, CUDA_TYPES[scalar_type], *(CUDA_TYPES[element] for element in elements))

        m, n, k = launched_rows(problem), problem.n, problem.k
        # A single row is the same memory in either layout, and K-major has the aligned kernels.
        a_k_major, b_k_major = problem.layout[0] == "n" or m == 1, problem.layout[1] == "t"
        shapes = ((k, n) if b_k_major else (n, k), (k, m) if a_k_major else (m, k), (n, m), (n, m))
        self._scale = ctypes.c_void_p(anywhere)
        with _declining("this problem"):
            self._layouts = [
                self._layout(element, *shape, problem.batch)
                for element, shape in zip(elements, shapes, strict=True)
            ]
            self._desc = lt.matmul_desc_create(*self._types[:2])
            weakref.finalize(self, lt.matmul_desc_destroy, self._desc)
            self._set(_Desc.TRANSA, ctypes.c_int32(b_k_major))
            self._set(_Desc.TRANSB, ctypes.c_int32(not a_k_major))
            if recipe.scaled:
                self._set(_Desc.FAST_ACCUM, ctypes.c_int8(problem.fast_accum))
                b_mode, a_mode = _SCALE_MODES[recipe.a_scaling]
                self._set(_Desc.A_SCALE_MODE, ctypes.c_int32(b_mode))
                self._set(_Desc.B_SCALE_MODE, ctypes.c_int32(a_mode))
                self.set_scales(anywhere, anywhere)  # the heuristic wants some, and reads none
            if problem.has_epilogue:
                self._set(_Desc.EPILOGUE, ctypes.c_uint32(_EPILOGUES[problem.bias, problem.activation]))
            if problem.bias:
                self.set_bias(anywhere)

    def _layout(self, element: str, rows: int, columns: int, batch: int) -> int:
        layout = lt.matrix_layout_create(CUDA_TYPES[element], rows, columns, rows)
        weakref.finalize(self, lt.matrix_layout_destroy, layout)
        if batch > 1:
            attribute, setter = lt.MatrixLayoutAttribute, lt.matrix_layout_set_attribute
            _put(setter, layout, attribute.BATCH_COUNT, ctypes.c_int32(batch))
            _put(setter, layout, attribute.STRIDED_BATCH_OFFSET, ctypes.c_int64(rows * columns))
        return layout

    def _set(self, attribute: int, value: Any) -> None:
        _put(lt.matmul_desc_set_attribute, self._desc, attribute, value)

    def heuristic(self, workspace: int, count: int, fp32_reduction: bool = False) -> list[Algorithm]:
        """Up to `count` algorithms that need at most `workspace` bytes, the best guess first."""
        attribute, setter = lt.MatmulPreferenceAttribute, lt.matmul_preference_set_attribute
        results, found = np.zeros(count, lt.matmul_heuristic_result_dtype), ctypes.c_int()
        preference = lt.matmul_preference_create()
        try:
            _put(setter, preference, attribute.MAX_WORKSPACE_BYTES, ctypes.c_uint64(workspace))
            if fp32_reduction:
                scheme = ctypes.c_uint32(lt.ReductionScheme.COMPUTE_TYPE)
                _put(setter, preference, attribute.REDUCTION_SCHEME_MASK, scheme)
            with _declining("this problem"):
                lt.matmul_algo_get_heuristic(
                    *(self._handle, self._desc, *self._layouts, preference),
                    *(count, results.ctypes.data, ctypes.addressof(found)),
                )
        except Unsupported:
            return []
        finally:
            lt.matmul_preference_destroy(preference)
        algos = [result["algo"]["data_"].copy() for result in results[: found.value] if result["state"] == 0]
        algorithms = [_describe(algo) for algo in algos]
        self._algos = dict(zip(algorithms, algos, strict=True)) | self._algos
        return algorithms

    def algo(self, algorithm: Algorithm) -> np.ndarray:
        """The library's own record of `algorithm`; raises Unsupported if that cannot run this problem."""
        if algorithm not in self._algos:
            self._algos[algorithm] = self._build(algorithm)
        return self._algos[algorithm]

    def _build(self, algorithm: Algorithm) -> np.ndarray:
        numbers = {key: _number(key, value) for key, value in algorithm._asdict().items()}
        algo, result = np.zeros(8, np.uint64), np.zeros(1, lt.matmul_heuristic_result_dtype)
        with _declining("this config"):
            lt.matmul_algo_init(self._handle, *self._types, numbers.pop("algo"), algo.ctypes.data)
            for key, number in numbers.items():
                value = np.array([number], lt.get_matmul_algo_config_attribute_dtype(_ATTRIBUTES[key]))
                lt.matmul_algo_config_set_attribute(
                    algo.ctypes.data, _ATTRIBUTES[key], value.ctypes.data, value.nbytes
                )
            lt.matmul_algo_check(
                self._handle, self._desc, *self._layouts, algo.ctypes.data, result.ctypes.data
            )
        if result["workspace_size"].item() > WORKSPACE_BYTES:
            raise Unsupported(f"this config needs more than {WORKSPACE_BYTES // 2**20} MiB of workspace")
        return algo

    def accepts(self, algorithm: Algorithm) -> bool:
        try:
            self.algo(algorithm)
        except Unsupported:
            return False
        return True

    def choices(self, algorithm: Algorithm) -> dict[str, list[Any]]:
        """The values that the attributes of this kernel family can take, though not in every combination."""
        algo = self.algo(algorithm)
        return {
            "tile": [_name("tile", number) for number in _capability(algo, _Cap.TILE_IDS)],
            "stages": [_name("stages", number) for number in _capability(algo, _Cap.STAGES_IDS)],
            "cluster": [] if algorithm.cluster == "auto" else list(_CLUSTERS),
            "swizzle": list(range(sum(_capability(algo, _Cap.CTA_SWIZZLING_SUPPORT)) + 1)),
            "custom": list(range(sum(_capability(algo, _Cap.CUSTOM_OPTION_MAX)) + 1)),
        }

    def set_scales(self, a_scale: int, b_scale: int) -> None:
        self._scale.value = b_scale
        self._set(_Desc.A_SCALE_POINTER, self._scale)
        self._scale.value = a_scale
        self._set(_Desc.B_SCALE_POINTER, self._scale)

    def set_bias(self, bias: int) -> None:
        self._set(_Desc.BIAS_POINTER, ctypes.c_void_p(bias))

    def launch(self, algo: int, a: int, b: int, out: int) -> None:
        """All four are addresses."""
        b_layout, a_layout, c_layout, d_layout = self._layouts
        workspace = self._workspace.get().data_ptr()
        try:
            lt.matmul(
                self._handle, self._desc,
                self._alpha, b, b_layout, a, a_layout,
                self._beta, out if self._has_c else 0, c_layout, out, d_layout,
                algo, workspace, WORKSPACE_BYTES, torch._C._cuda_getCurrentRawStream(self._index),
            )  # fmt: skip
        except lt.cuBLASLtError:
            with _declining("to launch this config"):  # entered only now, to keep it out of every call
                raise
