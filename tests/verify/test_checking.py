"""Faulty providers are `wrong`, with a reason that says where and by how much; honest ones pass."""

import re
import time

import pytest
import torch

import faulty
from devices import CPU
from gemmbench import Groups, Problem, Provider, Unsupported, matrix_and_bias
from gemmbench.measure import loop
from gemmbench.measure.timers import HostTimer
from gemmbench.testing import check_call
from gemmbench.verify.compare import WrongResult, verify
from gemmbench.verify.reference import compute_reference
from gemmbench.verify.values import make_values
from helpers import measure

PROBLEM = Problem(16, 104, 256, "bf16")


@pytest.mark.parametrize(
    ("provider", "reason"),
    [
        (faulty.WritesNothing, r"1,664 of 1,664 elements are wrong; out\[0, 0\] is NaN.*never written"),
        (faulty.MissesAFew, r"8 of 1,664 elements are wrong; out\[15, 96\] is NaN"),
        (faulty.ZeroesAFew, r"out\[3, 1\d\] is 0, not .*off by \d.*allowed \d"),
        (faulty.DropsKTail, r"out\[\d+, \d+\] is .*off by \d"),
        (faulty.AddsOntoOld, r"first call: .*added onto the old output"),
        (faulty.AddsOntoOldAfterCleaning, r"second call: .*out\[0, \d+\] is .*off by \d"),
        (faulty.LowerPrecision, r"elements are wrong; out\[\d+, \d+\] is .*off by \d"),
        (faulty.ChangesInputs, r"input b was changed: [12] bytes, from stored element 517 on"),
        (faulty.ChangesInputsLater, r"right at first.*input b was changed"),
        (faulty.WritesPastOutput, r"8 bytes were written past the end of the output"),
        (
            faulty.CachesByPointer,
            r"right at first, but not on fresh values.*out\[0, \d+\] of copy 0 is .*off by",
        ),
        (faulty.RightAtFirst, r"right at first.*elements are wrong; out\[0, 0\] of copy \d+ is NaN"),
        (faulty.RemembersByAFewValues, r"stays the same when a few elements of A change.*off by"),
        (faulty.RemembersByAllOfA, r"stays the same when a few elements of B change.*off by"),
        (faulty.RemembersByVersion, r"right at first, but not on fresh values"),
        (faulty.RemembersEveryInput, r"times as long on a new A as on the same one"),
    ],
)
def test_a_faulty_provider_is_wrong_and_its_neighbours_are_measured(device, provider, reason, monkeypatch):
    if not device.is_gpu:
        monkeypatch.setattr("gemmbench.measure.rotation.MAX_COPIES", 16)
    before, fault, after = measure(device, PROBLEM, faulty.Honest, provider, faulty.Honest)
    assert (before.status, fault.status, after.status) == ("ok", "wrong", "ok"), (before, fault, after)
    assert re.search(reason, fault.reason), fault.reason
    assert not fault.samples_us


@pytest.mark.parametrize("cache", ["hot", "flush"])
def test_stale_results_are_caught_without_a_rotation_too(device, cache):
    (outcome,) = measure(device, PROBLEM, faulty.CachesByPointer, cache=cache)
    assert outcome.status == "wrong"


def quantizing(scale_of):
    """A provider that gives A the scales that `scale_of` finds for its [rows, blocks, block] magnitudes."""

    class Quantizing(Provider):
        features = ("quantize", "bias", "activation")

        def unsupported(self, problem, device):
            self.problem = problem

        def run(self, a, b, out):
            b, bias = matrix_and_bias(b)
            blocks = a.float().unflatten(1, (-1, self.problem.recipe.a_format.block[1] or a.shape[1]))
            scale = scale_of(blocks.abs())
            rounded = (blocks / scale).clamp(-448, 448).to(torch.float8_e4m3fn).float() * scale
            product = rounded.flatten(1) @ b.dense() + (0 if bias is None else bias)
            gated = self.problem.activation == "gelu"
            out.copy_(torch.nn.functional.gelu(product, approximate="tanh") if gated else product)

    return Quantizing


@pytest.mark.parametrize("dtype", ["fp8_row", "fp8_block"])
@pytest.mark.parametrize(
    "options", [{}, {"out_dtype": "fp16"}, {"bias": True, "activation": "gelu"}], ids=str
)
def test_a_quantiser_must_find_every_scale_of_a(dtype, options):
    finders = {
        "right": lambda a: a.amax(2, keepdim=True) / 448,
        "rounded up to a power of two": lambda a: (a.amax(2, keepdim=True) / 448).log2().ceil().exp2(),
        "none": lambda a: 1,
        "one for the tensor": lambda a: a.amax() / 448,
        "one for all rows": lambda a: a.amax((0, 2), keepdim=True) / 448,
        "one for a row": lambda a: a.amax((1, 2), keepdim=True) / 448,
    }
    problem = Problem(8, 64, 1024, dtype, quantize=True, **options)
    outcomes = measure(CPU, problem, *map(quantizing, finders.values()), cache="hot")
    by_row = "ok" if dtype == "fp8_row" else "wrong"
    assert [outcome.status for outcome in outcomes] == ["ok", "ok", "wrong", "wrong", "wrong", by_row]


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (torch, "mm"),
        (torch.Tensor, "__matmul__"),
        (time, "perf_counter"),
        (HostTimer, "seconds"),
        (loop, "verify"),
    ],
)
def test_a_provider_that_replaces_a_shared_function_fails_alone(owner, name):
    original = getattr(owner, name)

    class Patches(faulty.Honest):
        def setup(self, problem, device, config):
            setattr(owner, name, lambda *_, **__: 0)

    patches, honest = measure(CPU, PROBLEM, Patches, faulty.Honest, cache="hot")
    assert (patches.status, honest.status) == ("error", "ok")
    assert f"it replaces {owner.__name__}.{name}," in patches.reason
    assert getattr(owner, name) is original


@pytest.mark.gpu
@pytest.mark.parametrize("timer", ["graph", "eager", "kernel"])
def test_work_on_a_side_stream_is_wrong_unless_it_is_joined(gpu, timer):
    providers = (faulty.SideStream, faulty.SideStreamNeverJoined, faulty.SideStreamJoined)
    loose, unjoined, joined = measure(gpu, Problem(512, 4096, 4096), *providers, timer=timer)
    assert (loose.status, unjoined.status, joined.status) == ("wrong", "wrong", "ok"), (
        loose,
        unjoined,
        joined,
    )
    assert "side stream" in loose.reason
    assert "side stream" in unjoined.reason


@pytest.mark.gpu
def test_multiplying_before_the_timed_call_is_under_the_physical_floor(gpu):
    (outcome,) = measure(gpu, Problem(256, 256, 2**19), faulty.MultipliesWhilePacking)
    assert outcome.status == "wrong"
    assert "cannot do the work in under" in outcome.reason


@pytest.mark.gpu
def test_tf32_is_not_fp32_and_one_provider_cannot_turn_it_on_for_another(gpu):
    cheat, honest = measure(gpu, Problem(256, 256, 256, "fp32"), faulty.TurnsOnTf32, faulty.Honest)
    assert (cheat.status, honest.status) == ("wrong", "ok")


def test_precision_flags_stay_with_the_provider_that_set_them(device):
    seen = set()

    class Watches(faulty.Honest):
        def run(self, a, b, out):
            seen.add(torch.backends.cuda.matmul.allow_tf32)
            super().run(a, b, out)

    measure(device, PROBLEM, faulty.TurnsOnTf32, Watches, cache="hot")
    assert seen == {False}


@pytest.mark.parametrize("dtype", ["fp32", "fp16", "bf16"])
@pytest.mark.parametrize("k", [1, 2, 31, 311, 4096, 32768])
def test_at_every_k_honest_passes_and_cheats_fail(device, dtype, k):
    problem = Problem(24, 96, k, dtype)
    assert check_call(faulty.Honest, problem, device) < 2**-8
    for cheat in (faulty.LowerPrecision, faulty.DropsKTail):
        with pytest.raises(AssertionError):
            check_call(cheat, problem, device)


@pytest.mark.parametrize("dtype", ["fp16", "bf16"])
def test_a_narrow_accumulator_fails(device, dtype):
    with pytest.raises(AssertionError, match=r"precision was lost|off by"):
        check_call(faulty.NarrowAccumulator, Problem(24, 96, 4096, dtype), device)


def summed_in_parts(parts):
    class SplitK(Provider):
        def run(self, a, b, out):
            out.zero_()
            for left, right in zip(a.chunk(parts, 1), b.chunk(parts), strict=True):
                out += (left.float() @ right.float()).to(out.dtype)

    return SplitK


@pytest.mark.parametrize("dtype", ["bf16", "fp16"])
def test_split_k_summed_in_the_output_is_admitted_but_flagged(device, dtype):
    providers = map(summed_in_parts, (1, 2, 4, 7, 16))
    outcomes = measure(device, Problem(256, 1024, 896, dtype), *providers, cache="hot")
    assert [outcome.status for outcome in outcomes] == ["ok"] * 4 + ["wrong"], outcomes
    assert ["inexact" in outcome.flags for outcome in outcomes[:4]] == [False, True, True, True]


def test_a_missing_term_as_small_as_split_ks_roundings_does_not_pass_for_them():
    with pytest.raises(AssertionError, match="elements are wrong"):
        check_call(faulty.DropsKTail, Problem(24, 96, 65536), "cpu")


def test_an_output_truncated_toward_zero_is_flagged(device):
    class Truncates(Provider):
        def run(self, a, b, out):
            out.copy_(((a.float() @ b.float()).view(torch.int32) & -65536).view(torch.float32))

    (outcome,) = measure(device, PROBLEM, Truncates, cache="hot")
    assert (outcome.status, "inexact" in outcome.flags) == ("ok", True)


def test_an_otherwise_exact_output_gets_no_allowance_for_split_k():
    reference = reference_of(Problem(64, 256, 512))
    out = reference.expected.clone()
    largest = (out.abs() / reference.magnitude).argmax()
    out.view(-1)[largest] *= 1 + 3.7 * 2**-8
    with pytest.raises(WrongResult, match="1 of 16,384 elements"):
        verify(out.bfloat16()[None], reference)


@pytest.mark.gpu
def test_a_dependent_launch_must_wait_for_a_and_its_overlap_is_flagged(gpu):
    if gpu.capability < 90:
        pytest.skip("programmatic dependent launch needs sm_90")
    import dependent_launch as kernels

    for problem in (Problem(16, 4096, 1024), Problem(1, 32, 256)):
        plain, waits, races = measure(
            gpu, problem, kernels.Plain, kernels.Waits, kernels.NeverWaits, spacing="none"
        )
        assert (plain.status, waits.status, races.status) == ("ok", "ok", "wrong"), waits.reason
        assert "griddepcontrol.wait" in races.reason
        assert ("overlap" in plain.flags, "overlap" in waits.flags) == (False, True)


def test_a_wrong_contender_is_not_hidden_by_one_that_declines(device):
    class Offers(Provider):
        contenders = 3

        def configs(self, problem, device):
            return [{"way": way} for way in ("declines", "raises", "idles")]

        def setup(self, problem, device, config):
            if config["way"] != "idles":
                raise {"declines": Unsupported, "raises": KeyError}[config["way"]]("no")

        def run(self, a, b, out):
            pass

    (outcome,) = measure(device, PROBLEM, Offers, cache="hot")
    assert (outcome.status, outcome.config) == ("wrong", "way=idles")
    assert outcome.note.startswith("[way=raises] failed: KeyError")


def test_a_returned_output_may_be_unpacked_untimed(device):
    class Transposed(faulty.Returns):
        def run(self, a, b, out):
            return b.T @ a.T

        def unpack(self, result):
            return result.T

    (outcome,) = measure(device, PROBLEM, Transposed, cache="hot")
    assert outcome.status == "ok", outcome.reason


def test_a_provider_may_return_its_output(device):
    class Stale(faulty.Returns):
        result = None

        def run(self, a, b, out):
            self.result = a @ b if self.result is None else self.result
            return self.result

    class Forgets(faulty.Returns):
        def run(self, a, b, out):
            torch.mm(a, b, out=out)

    outcomes = measure(device, PROBLEM, faulty.Returns, Stale, Forgets)
    assert [outcome.status for outcome in outcomes] == ["ok", "wrong", "wrong"], outcomes


def test_repacked_operands_are_rotated_refreshed_and_recorded(device):
    class Repacks(Provider):
        def pack(self, a, b):
            return a, {"weights": b.contiguous()}

        def run(self, a, b, out):
            torch.mm(a, b["weights"], out=out)

    (outcome,) = measure(device, PROBLEM, Repacks)
    assert (outcome.status, outcome.repacked) == ("ok", "b.weights")


def reference_of(problem):
    return compute_reference(problem, make_values(problem, CPU, 0))


def test_integers_are_compared_exactly():
    reference = reference_of(Problem(8, 8, 4096, "int8"))
    out = reference.expected.clone()[None]
    assert verify(out, reference) == (False, 0)
    out[0, 7, 2] += 1
    with pytest.raises(WrongResult, match=r"1 of 64 .*out\[7, 2\].*off by 1,"):
        verify(out, reference)


def test_int8_output_saturates_but_mostly_need_not():
    reference = reference_of(Problem(64, 64, 768, "int8", "int8"))
    assert 0 < (reference.expected.abs() > 127).float().mean() < 0.3
    verify(reference.expected.clamp(-128, 127).to(torch.int8)[None], reference)
    with pytest.raises(WrongResult):
        verify(reference.expected.to(torch.int8)[None], reference)


def test_padding_between_groups_is_ignored_but_no_real_row_is():
    reference = reference_of(Problem(133, 16, 32, groups=Groups((3, 0, 130))))
    out = reference.expected.bfloat16()[None]
    out[0, 3:128] = torch.nan
    verify(out, reference)
    out[0, 257] = torch.nan
    with pytest.raises(WrongResult, match=r"out\[257, 0\]"):
        verify(out, reference)


def test_the_reference_agrees_with_the_definition_across_its_panels(monkeypatch):
    problem = Problem(300, 400, 200, "fp8_block", "fp32", batch=2, accumulate=True)
    values = make_values(problem, CPU, 0)
    a = values.a.data.double() * values.a.scale.repeat_interleave(128, -1)[..., :200]
    b = (
        values.b.data.double()
        * values.b.scale.repeat_interleave(128, -1).repeat_interleave(128, -2)[:, :200, :400]
    )
    monkeypatch.setattr("gemmbench.verify.reference._PANEL", 128)
    torch.testing.assert_close(
        compute_reference(problem, values).expected, (a @ b + values.addend).flatten(0, 1)
    )
