"""Faults that GEMM libraries and benchmarks have shipped, tried on every provider that they can touch."""

import pytest
import torch

import faulty
from gemmbench import Groups, Problem, Scaled, Settings
from gemmbench.measure.timers import device_activity
from gemmbench.measure.trial import Trial
from gemmbench.measure.workload import Workload
from gemmbench.plugins.loading import load
from gemmbench.plugins.specs import installed
from gemmbench.testing import check_call
from gemmbench.verify.values import make_values
from helpers import kernel_of, measure, multiply

ALL = ["torch", "triton", "tilelang", "deepgemm"]
OURS = ["triton", "tilelang"]
gpu_only = pytest.mark.gpu


def provider(name):
    return load(installed()[name])[0]


def cases(problem, names, pins=None):
    return [pytest.param(name, problem, pins, id=f"{name} {problem} {pins or ''}") for name in names]


def stored_t(matrix):
    return matrix.T.contiguous().T


@gpu_only
@pytest.mark.parametrize(
    ("name", "problem", "pins"),
    [
        # A K tail dropped or read unmasked: the memory past each operand is NaN.
        *cases(Problem(107, 233, 311, "fp16"), ALL[:3]),
        *cases(Problem(1000, 999, 1001), ALL[:3]),
        *cases(Problem(20, 208, 1216, "fp8_block"), ALL),
        # A few outputs never written: the output is poisoned.
        *cases(Problem(16, 104, 256), ALL),
        # Split-K adds onto old output: the second call is checked too.
        *cases(Problem(16, 64, 4096), ALL),
        *cases(Problem(16, 64, 4096), OURS, {"split_k": 4}),
        *cases(Problem(16, 64, 4096), ["triton"], {"kernel": "tiled", "split_k": 4}),
        # TMA on a misaligned stride.
        *cases(Problem(8, 128, 511), ALL[:3]),
        *cases(Problem(128, 128, 511), ALL[:3]),
        *cases(Problem(2048, 2048, 511), ["triton"]),
        # Block scales with K/128 not a multiple of 4.
        *cases(Problem(128, 256, 384, "fp8_block"), ALL),
        # Grouped stores spill into the next group; an empty group.
        *cases(Problem(323, 128, 256, groups=Groups((128, 130, 65), "packed")), ALL[:2]),
        *(
            case
            for rows in ((128, 130, 65), (3, 0, 130))
            for dtype in ("bf16", "fp8_block")
            for kind in ("contiguous", "masked")
            for case in cases(
                Problem(sum(rows), 128, 256, dtype, groups=Groups(rows, kind)), [*OURS, "deepgemm"]
            )
        ),
        *cases(Problem(133, 128, 128, groups=Groups((3, 0, 130))), ["torch"]),
    ],
)
def test_shapes_that_break_kernels(gpu, name, problem, pins):
    assert check_call(provider(name), problem, gpu, pins) < 2**-8


@pytest.mark.parametrize(
    ("problem", "constraint"),
    [
        (Problem(8, 128, 511), "K=511 is not a multiple of 8"),
        (Problem(323, 128, 256, groups=Groups((128, 130, 65), "packed")), "multiple of 128 rows"),
    ],
)
def test_deepgemm_is_kept_from_what_it_would_get_wrong(problem, constraint):
    from devices import H100

    assert constraint in provider("deepgemm")().unsupported(problem, H100)


@gpu_only
@pytest.mark.parametrize(
    ("name", "problem", "pins"),
    [
        *cases(Problem(16, 256, 1024, "fp8_block"), ALL),
        *cases(Problem(16, 256, 1024, "fp8_block"), OURS, {"split_k": 4}),
        *cases(Problem(16, 256, 1024, "fp8_block"), ["triton"], {"kernel": "tiled", "split_k": 4}),
    ],
)
def test_split_k_steps_through_the_scales(gpu, name, problem, pins):
    values = make_values(problem, gpu, 0)
    steps = 16.0 ** (torch.arange(8, device=gpu.id) % 3)
    a = Scaled(values.a.data, values.a.scale * steps, values.a.block)
    b = Scaled(values.b.data, stored_t(values.b.scale / steps[:, None]), values.b.block)
    expected = a.dense(torch.float64) @ b.dense(torch.float64)
    error = multiply(provider(name), problem, gpu, a, b, pins).double() - expected
    assert error.norm() / expected.norm() < 2**-8


@gpu_only
@pytest.mark.parametrize(
    ("name", "problem", "pins"),
    [
        *cases(Problem(32769, 65536, 16, "int8"), ALL[:3]),
        *cases(Problem(32769, 65536, 16, "int8"), ["triton"], {"kernel": "tiled"}),
        *cases(Problem(32769, 32, 65536, "int8"), OURS),
        *cases(Problem(32, 32784, 65536, "int8"), OURS),
        *cases(Problem(32769, 32, 65536, "int8", layout="tn"), ["triton"]),
    ],
)
def test_offsets_past_two_to_the_31(gpu, name, problem, pins):
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < 12 * 2**30:
        pytest.skip("needs 12 GiB of free GPU memory")
    values = make_values(problem, gpu, 0)
    out = multiply(provider(name), problem, gpu, values.a, values.b, pins)
    for edge in (slice(-32, None), slice(32)):
        assert torch.equal(out[edge, edge].double(), values.a[edge].double() @ values.b[:, edge].double())
    del out, values
    torch.cuda.empty_cache()


@gpu_only
@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        *((name, "fp8_e5m2") for name in OURS),
        *((name, "fp8") for name in ALL[:3]),
        *((name, "fp8_block") for name in ALL),
    ],
)
def test_fp8_is_not_accumulated_in_low_precision(gpu, name, dtype):
    problem = Problem(512, 512, 8192, dtype)
    values = make_values(problem, gpu, 0)
    for operand, value in ((values.a, 1 / 32), (values.b, 3)):
        operand.data.copy_(torch.full_like(operand.data, value, dtype=torch.float32))
        operand.scale.fill_(1)
    assert multiply(provider(name), problem, gpu, values.a, values.b).unique().tolist() == [768]


@gpu_only
@pytest.mark.parametrize("name", ALL[:3])
def test_int8_is_not_accumulated_or_stored_in_int8(gpu, name):
    a, b = torch.zeros(2, 32, 32, dtype=torch.int8, device=gpu.id)
    a[:, :2], b[:, :2] = torch.tensor([[-44, -20], [24, 127]], device=gpu.id)
    assert multiply(provider(name), Problem(32, 32, 32, "int8"), gpu, a, b.T).unique().tolist() == [-3596]


@gpu_only
@pytest.mark.parametrize("name", ALL)
def test_fp32_is_not_run_as_tf32(gpu, name):
    a, b = torch.eye(128, device=gpu.id), torch.full((128, 128), 2049.0, device=gpu.id).T
    out = multiply(provider(name), Problem(128, 128, 128, "fp32"), gpu, a, b)
    assert out.unique().tolist() == [2049] if name in ("torch", "triton") else out is None


@pytest.mark.parametrize("kind", ["contiguous", "masked", "packed"])
def test_only_real_rows_count_as_work(kind):
    problem = Problem(133, 128, 128, groups=Groups((3, 0, 130), kind))
    assert problem.flops == 4_358_144
    assert problem.bytes_moved == 2 * (133 * 128 + 2 * 128 * 128 + 133 * 128)


def test_a_cold_sample_visits_every_copy(device):
    touched, weights = {}, set()

    class Records(faulty.Honest):
        def run(self, a, b, out):
            if not device.is_gpu or torch.cuda.is_current_stream_capturing():
                touched.update({tensor.data_ptr(): tensor.nbytes for tensor in (a, b, out)})
                weights.add(b.data_ptr())
            super().run(a, b, out)

    (outcome,) = measure(device, Problem(1, 2048, 2048, "fp32"), Records)
    assert outcome.status == "ok", outcome
    assert len(weights) == outcome.copies
    assert len(touched) >= 3 * outcome.copies
    assert not device.is_gpu or sum(touched.values()) >= max(512 * 2**20, 4 * device.cache_bytes)


@gpu_only
@pytest.mark.parametrize("name", ALL)
@pytest.mark.parametrize("dtype", ["fp16", "bf16", "int8", "fp8_block"])
def test_a_call_launches_only_its_own_backends_gemm(gpu, name, dtype):
    problem, instance = Problem(192, 256, 512, dtype), provider(name)()
    if name == "deepgemm" and dtype in ("fp16", "int8"):
        assert instance.unsupported(problem, gpu)
        return
    kernel = kernel_of(name, problem, gpu).setup()
    with kernel.scope.active():
        trial = Trial.begin(
            kernel, Workload(problem, gpu, Settings(cache="flush"), 0), Settings(timer="eager")
        )
        kernels = [
            kernel.lower() for kernel, _ in device_activity(trial.timer.launch) if "Memset" not in kernel
        ]
    own = {"torch": ("nvjet", "cutlass", "xmma", "cublas"), "deepgemm": ("deep_gemm",)}.get(
        name, ("specialized_gemm", "persistent_gemm")
    )
    assert kernels
    for kernel in kernels:  # so no cast, transpose or copy either
        assert any(word in kernel for word in own), kernels
        assert not any(word in kernel for word in ("sgemm", "f32f32_f32f32", "transpose", "elementwise")), (
            kernels
        )
