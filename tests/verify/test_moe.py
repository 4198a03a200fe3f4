"""An MoE layer as a problem: its sizes, its reference, and the faults that its checks must catch."""

from dataclasses import replace

import pytest
import torch
from torch.nn.functional import silu

import gemmbench
from devices import CPU
from gemmbench import InputError, Problem, Provider, Scaled, Settings
from gemmbench.measure.loop import Loop
from gemmbench.measure.workload import Workload
from gemmbench.verify.values import make_values, nth_routing
from helpers import cli, kernel_of, measure


def layer(m=12, n=128, k=256, dtype="bf16", **fields):
    return Problem(m, n, k, dtype, **{"op": "moe", "experts": 6, "top_k": 2, **fields})


class TokenByToken(Provider):
    """It rounds wherever a kernel may."""

    features = ("moe", "bf16_int4", "fp16_int4_sym", "bf16_mxfp4", "bf16_nvfp4", "scale_block")

    def unsupported(self, problem, device):
        return None

    def setup(self, problem, device, config):
        self.problem = problem

    def multiply(self, x, weights):
        if not self.problem.requantizes:
            return (x.float() @ weights.to(x.dtype).float()).to(x.dtype)
        quantized = Scaled.quantize(x[None], self.problem.recipe.a_format, torch.float8_e4m3fn)
        return (quantized.dense()[0] @ weights).to(x.dtype)

    def choices(self, a):
        pairs = zip(a.ids.tolist(), a.weights.tolist(), strict=True)
        return [(token, *choice) for token, pair in enumerate(pairs) for choice in zip(*pair, strict=True)]

    def activate(self, gate, up):
        return silu(gate) * up

    def run(self, a, b, out):
        gate_up, down = (w.dense() if isinstance(w, Scaled) else w for w in (b.gate_up, b.down))
        out.zero_()
        for token, expert, weight in self.choices(a):
            hidden = self.activate(*self.multiply(a.tokens[token], gate_up[expert]).chunk(2))
            out[token] += self.multiply(hidden, down[expert]) * weight


class Faulty(TokenByToken):
    def __init_subclass__(cls):
        super().__init_subclass__()
        cls.features = TokenByToken.features


class DropsOneChoice(Faulty):
    def choices(self, a):
        return sorted(super().choices(a), key=lambda choice: choice[2])[1:]


class OneWrongExpert(Faulty):
    def choices(self, a):
        (token, expert, weight), *rest = super().choices(a)
        return [(token, (expert + 1) % self.problem.experts, weight), *rest]


class IgnoresWeights(Faulty):
    def choices(self, a):
        return [(token, expert, 1 / self.problem.top_k) for token, expert, _ in super().choices(a)]


class SwapsGateAndUp(Faulty):
    def activate(self, gate, up):
        return super().activate(up, gate)


class HasACapacity(Faulty):
    def choices(self, a):
        every = super().choices(a)
        return [
            c for i, c in enumerate(every) if sum(other[1] == c[1] for other in every[:i]) < len(a.ids) - 1
        ]


class SortsAsItPacks(Faulty):
    def pack(self, a, b):
        ids, order = a.ids.sort(descending=True)
        return replace(a, ids=ids, weights=a.weights.gather(1, order)), b


class HidesTheRoutingInB(Faulty):
    def pack(self, a, b):
        return a, (b, a.ids.clone())

    def run(self, a, b, out):
        super().run(replace(a, ids=b[1]), b[0], out)


def outcome(provider, problem):
    return measure(CPU, problem, provider, rotation_mib=1)[0]


@pytest.mark.parametrize(
    "dtype",
    ["bf16", "fp16", "fp8_block", "bf16_fp8", "bf16_int4", "fp16_int4_sym", "bf16_mxfp4", "bf16_nvfp4"],
)
def test_an_honest_layer_passes_unflagged(dtype):
    found = outcome(TokenByToken, layer(5, dtype=dtype, experts=10, top_k=8))
    assert (found.status, "inexact" in found.flags) == ("ok", False), found.reason


@pytest.mark.parametrize("dtype", ["bf16", "fp8_block"])
@pytest.mark.parametrize(
    ("provider", "reason"),
    [
        *(
            (fault, "elements are wrong")
            for fault in (DropsOneChoice, OneWrongExpert, IgnoresWeights, SwapsGateAndUp)
        ),
        (HasACapacity, "when all tokens go to the same experts"),
        (SortsAsItPacks, "pack must return an MoE layer's A as it is"),
        (HidesTheRoutingInB, "by the timed path"),
    ],
)
def test_a_faulty_layer_is_wrong(provider, reason, dtype):
    found = outcome(provider, layer(8, dtype=dtype, experts=24, top_k=8))
    assert found.status == "wrong" and reason in found.reason, found.reason


@pytest.mark.parametrize("routing", ["uniform", "skewed"])
@pytest.mark.parametrize("m", [1, 7, 200])
def test_every_routing_is_its_own_and_touches_as_many_experts_as_the_floor_counts(m, routing):
    problem = layer(m, 8, 16, experts=64, top_k=4, routing=routing)
    seen = set()
    for seed in range(2):
        values = make_values(problem, CPU, seed, routings=3)
        for a in (nth_routing(values.a, index) for index in range(3)):
            assert all(len(set(ids)) == 4 for ids in a.ids.tolist())
            assert torch.allclose(a.weights.sum(1), torch.ones(m))
            used = [weights[a.ids.unique()] for weights in (values.b.gate_up, values.b.down)]
            assert problem.input_bytes == sum(t.nbytes for t in (a.tokens, a.ids, a.weights, *used))
            seen.add(str(a.ids.tolist()))
    assert len(seen) == 6


@pytest.mark.parametrize(("m", "experts", "weights"), [(1, 64, 3), (1, 22, 9), (90, 8, 17)])
def test_a_rotation_reads_no_experts_weights_twice_and_keeps_few_copies_of_them(m, experts, weights):
    problem = layer(m, 32, 32, experts=experts, top_k=4)
    workload = Workload(problem, replace(CPU, cache_bytes=0), Settings(rotation_mib=1), 0)
    copies = Loop(kernel_of("torch", problem, CPU).setup(), workload).inputs.copies[: workload.plan.copies]
    read = [b.down[expert].data_ptr() for a, b in copies for expert in a.ids.unique()]
    assert len(set(read)) == len(read) and len(copies) * problem.bytes_moved >= 2**20
    assert len({b.down.data_ptr() for _, b in copies}) == weights


def test_a_skewed_routing_has_favourites():
    def busiest(routing):
        ids = make_values(layer(1000, 8, 16, experts=64, routing=routing), CPU, 0).a.ids
        return ids.flatten().bincount().max() / (2000 / 64)

    assert 1 < busiest("uniform") < 2 and busiest("skewed") > 8


def test_flops_count_three_matrices_for_each_choice():
    assert layer(10, 768, 2048, experts=128, top_k=8).flops == 754_974_720


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"op": "gemm"}, "experts needs op: moe"),
        ({"top_k": 0}, "needs experts and top_k"),
        ({"top_k": 7}, "only 6 experts"),
        ({"dtype": "fp8_row"}, "goes with .* not fp8_row"),
        ({"bias": True}, "cannot be combined with bias"),
        ({"dtype": "bf16_int4", "n": 192}, "needs n to be a multiple of 128"),
        ({"m": 2**20, "experts": 2**10}, "above the limit"),
    ],
)
def test_a_bad_layer_is_refused(fields, message):
    with pytest.raises(InputError, match=message):
        layer(**fields)


def test_only_a_provider_that_declares_it_sees_a_layer():
    def plain(a, b):
        raise AssertionError

    found = outcome(plain, layer())
    assert (found.status, found.reason) == ("unsupported", "it does not take moe")
    with pytest.raises(InputError, match="bind takes only GEMMs"):
        gemmbench.bind("torch", layer(), device="cpu")


def test_a_run_of_layers_is_stored_totalled_drawn_and_compared(tmp_path):
    suite = tmp_path / "layer.yaml"
    shape = "{m: [2, 9], n: 32, k: 64, op: moe, experts: 4, top_k: 2, count: 3}"
    suite.write_text(f"tokens: m\ndtypes: [bf16, fp16]\nshapes: [{shape}]")
    flags = ["--providers", "torch", "--device", "cpu", "--cache", "hot", "--budget", "0.01"]
    done = cli("run", suite, *flags, "--out", run := tmp_path / "run")
    assert done.returncode == 0 and "2x32x64 bf16 moe 4 experts top 2" in done.stdout, done.stderr
    rows = gemmbench.load_run(run).rows
    assert {(row["status"], row["op"], row["experts"], row["top_k"]) for row in rows} == {("ok", "moe", 4, 2)}
    assert list((run / "plots").iterdir())
    assert gemmbench.diff(run, run).shape[0] == 4
    steps = gemmbench.export(run, "steps").splitlines()
    assert f",{3 * 4 * 3 * 32 * 64 * 2}," in steps[1]
