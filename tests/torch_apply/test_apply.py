"""`apply` gives a model's linear layers a run's winners."""

import copy
import gc
import pickle
from dataclasses import asdict

import pytest
import torch
from torch import nn

import gemmbench
from gemmbench import InputError, Problem, Provider, apply
from gemmbench.measure.hardware import find_device
from gemmbench.measure.outcome import Outcome
from gemmbench.measure.sensors import Sensors
from gemmbench.plugins.state import SWITCHES
from gemmbench.torch_apply.winners import nearest
from helpers import store_run

CALLS = []


class Small(Provider):
    def configs(self, problem, device):
        return [{"tile": 1}]

    def setup(self, problem, device, config):
        self.tile = config["tile"]

    def run(self, a, b, out):
        CALLS.append((self.name, len(a), self.tile))
        out.copy_(a.float() @ b.float())


class Large(Small):
    pass


@pytest.fixture
def stored(tmp_path):
    def store(results):
        return store_run(tmp_path / "run", results, device=asdict(find_device("cpu")))

    return store


def timed(us, **fields):
    return Outcome(samples_us=[us * (1 + step / 1000) for step in range(-3, 4)], **fields)


@pytest.fixture
def run(stored):
    return stored(
        {
            Problem(1, 48, 32): {"torch": 10, "small": timed(6, config="tile=7"), "large": 9},
            Problem(16, 48, 32): {"torch": 10, "small": 9, "large": 8},
            Problem(256, 48, 32): {"torch": 10, "small": 30, "large": 11},
            Problem(1, 32, 48): {"torch": 10, "small": 9.99, "large": "wrong"},
        }
    )


@pytest.fixture
def model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(32, 48, bias=False), nn.Linear(48, 32), nn.Linear(32, 8)).bfloat16()


def test_an_moe_layer_of_a_linear_layers_size_is_passed_over(stored, model):
    layer = Problem(1, 48, 32, op="moe", experts=4, top_k=2)
    applied = apply(model, stored({layer: {"torch": 10, "small": 1}}), [Small])
    assert not applied.replaced and applied.kept["0"] == "N=48 K=32 bf16 was not measured"


def called(model, *shape):
    """The providers that a call ran, after a first call that may bind and check them."""
    x = torch.randn(*shape, 32).bfloat16()
    with torch.no_grad():
        model(x)
        CALLS.clear()
        model(x)
    return list(CALLS)


def test_a_measured_m_gets_its_winner_and_one_asked_for_the_nearest_and_any_other_torch(model, run):
    apply(model, run.path, [Small, Large], tokens=[3, 60, 70])
    assert called(model, 1) == called(model) == [("small", 1, 7)]
    assert called(model, 3) == [("small", 3, 1)]
    assert called(model, 2, 8) == [("large", 16, 1)]
    assert called(model, 60) == [("large", 60, 1)]
    assert called(model, 70) == called(model, 0) == called(model, 17) == []


def test_a_forward_pass_never_sets_a_kernel_up(model, run, monkeypatch):
    apply(model, run, [Small, Large])
    monkeypatch.setattr(Small, "setup", lambda *_: pytest.fail("it would compile"))
    assert [m for m in range(1, 40) if called(model, m)] == [1, 16]


def test_layers_never_share_a_providers_buffer_or_lose_their_weights_to_its_pack(stored):
    class Small(Provider):
        returns_output = True

        def setup(self, problem, device, config):
            self.buffer = torch.empty(problem.m, problem.n, dtype=torch.bfloat16)

        def run(self, a, b, out):
            return self.buffer.copy_(a.float() @ b.float())

    class Large(Provider):
        def pack(self, a, b):
            return a, b.copy_(b.flip(1))

        def run(self, a, b, out):
            out.copy_((a.float() @ b.float()).flip(1))

    run = stored({Problem(1, 48, 32): {"small": 5, "large": 9}, Problem(2, 48, 32): {"small": 9, "large": 5}})
    layers = nn.ModuleList(nn.Linear(32, 48, bias=False) for _ in range(2)).bfloat16().requires_grad_(False)
    x, state = torch.randn(1, 32).bfloat16(), copy.deepcopy(layers.state_dict())
    expected = [layer(x) for layer in layers]
    with pytest.warns(UserWarning, match="2x48x32 bf16 keeps torch, as large repacks its operands"):
        assert len(apply(layers, run, [Small, Large]).replaced) == 2
    torch.testing.assert_close([layer(x) for layer in layers], expected)
    torch.testing.assert_close(layers.state_dict(), state)


def test_nearness_is_by_ratio():
    assert [nearest(m, [1, 16, 128]) for m in (3, 5, 45, 46, 10_000)] == [1, 16, 16, 128, 128]


def test_it_says_what_it_replaced_and_what_that_should_save(model, run):
    applied = apply(model, run, [Small, Large])
    assert str(applied).splitlines() == [
        "Replaced 1 of 3 linear layers.",
        "0: N=48 K=32 bf16: small at M=1, large at M=16, torch at M=256",
        "1: torch, as nothing beat it at N=32 K=48 bf16",
        "2: torch, as N=8 K=32 bf16 was not measured",
    ]
    assert [applied.saving_us(m) for m in (1, 16, 256)] == pytest.approx([4, 2, 0])


@pytest.mark.parametrize(
    ("default_us", "small_us", "saving"), [(15, 11, 4), (15, 8, 7), (15, 16, 0), (10.09, 10, 0)]
)
def test_a_winner_is_set_against_torchs_default_call(stored, model, default_us, small_us, saving):
    times = {"torch": timed(10, rank=2, first_us=default_us), "small": small_us}
    applied = apply(model, stored({Problem(1, 48, 32): times}), [Small])
    assert (applied.saving_us(1), len(applied.replaced)) == (pytest.approx(saving), saving > 0)


def test_results_and_state_are_the_models_own_and_undo_restores_it(run):
    layer, x = (
        nn.Linear(32, 48).bfloat16().requires_grad_(False),
        torch.randn(2, 64, 8).bfloat16().mT[..., ::2],
    )
    expected, state = layer(x), copy.deepcopy(layer.state_dict())
    with apply(layer, run, [Small, Large]):
        torch.testing.assert_close(layer(x), expected, atol=0.02, rtol=0.02)
        torch.testing.assert_close(layer.state_dict(), state)
        assert called(copy.deepcopy(layer), 1) == [("small", 1, 7)]
        with pytest.raises(TypeError, match="state_dict"):
            pickle.dumps(layer)
        with pytest.raises(InputError, match="undo that first"):
            apply(layer, run, [Small])
        layer.weight.zero_()
        assert layer(x).equal(layer.bias.expand(2, 8, 48))
    assert type(pickle.loads(pickle.dumps(layer))) is nn.Linear
    assert called(layer, 1) == []


def test_gradients_casts_and_bad_inputs_are_left_to_torch(model, run):
    apply(model, run, [Small])
    CALLS.clear()
    model(torch.ones(1, 32).bfloat16()).sum().backward()
    assert model[0].weight.grad.any()
    with torch.no_grad():
        with torch.autocast("cpu", torch.float16):
            assert model[0](torch.ones(1, 32).bfloat16()).dtype == torch.float16
        with pytest.raises(RuntimeError, match="cannot be multiplied"):
            model(torch.ones(2, 16).bfloat16())
        assert model.float()(torch.ones(1, 32)).dtype == torch.float32
    assert CALLS == []


def test_it_compiles_as_one_graph(model, run):
    x = torch.randn(16, 32).bfloat16()
    compiled = torch.compile(model.requires_grad_(False), fullgraph=True, backend="aot_eager")
    expected = compiled(x)
    with apply(model, run, [Small, Large], tokens=[3]):
        torch.testing.assert_close(compiled(x), expected, atol=0.02, rtol=0.02)
        assert called(compiled, 16) + called(compiled, 3) == [("large", 16, 1), ("small", 3, 1)]
    assert called(compiled, 16) == []


def test_no_global_state_changes(model, run, monkeypatch):
    def state():
        switches = {name: switch.read() for name, switch in SWITCHES.items()}
        return switches, torch.get_rng_state().tolist(), torch._dynamo.config.recompile_limit

    class Meddler(Small):
        name = "small"

        def setup(self, problem, device, config):
            super().setup(problem, device, config)
            torch.set_default_dtype(torch.float64)

    monkeypatch.setattr("torch._dynamo.config.recompile_limit", 8)
    before = state()
    apply(model.requires_grad_(False), run, [Meddler], tokens=[3])
    model(torch.ones(3, 32).bfloat16())
    assert (state(), CALLS[-1]) == (before, ("small", 3, 1))


def test_a_winner_that_is_wrong_at_an_unmeasured_m_is_not_used(model, run):
    class DropsOddRow(Small):
        name = "large"

        def run(self, a, b, out):
            super().run(a[: len(a) // 2 * 2], b, out[: len(a) // 2 * 2])

    with pytest.warns(UserWarning, match="17?x48x32 bf16 keeps torch, as large disagrees with torch"):
        applied = apply(model, run, [DropsOddRow], tokens=[17, 18])
    assert called(model, 17) == []
    assert called(model, 18) == [("large", 18, 1)]
    assert applied.saving_us(1) == 0


@pytest.mark.parametrize(
    "results",
    [
        {Problem(1, 48, 32): {"torch": 10, "small": timed(5, repacked="b")}},
        {Problem(1, 48, 32): {"torch": Outcome(samples_us=[10] * 3), "small": Outcome(samples_us=[5] * 3)}},
        {Problem(1, 48, 32, layout="nn"): {"torch": 10, "small": 5}},
        {Problem(1, 48, 32, accumulate=True): {"torch": 10, "small": 5}},
        {Problem(1, 48, 32, "fp16"): {"torch": 10, "small": 5}},
    ],
    ids=["repacked", "no intervals", "layout", "accumulate", "dtype"],
)
def test_a_win_that_the_layer_would_not_get_does_not_count(model, stored, results):
    assert apply(model, stored(results), [Small]).replaced == {}


def test_a_run_from_another_device_or_with_a_lost_provider_is_refused(model, run, tmp_path):
    elsewhere = store_run(tmp_path / "h100", {Problem(1, 48, 32): {"torch": 10, "small": 5}})
    with pytest.raises(InputError, match="measured on NVIDIA H100 80GB HBM3, but the layer '0' is on"):
        apply(model, elsewhere, [Small])
    with pytest.raises(InputError, match=r"cannot load (small|large), a winner of .*Give `providers`"):
        apply(model, run)
    with pytest.raises(InputError, match="has no provider 'triton'"):
        apply(model, run, "triton")
    assert type(model[0]) is nn.Linear


def test_from_a_real_run_of_a_provider_file(model, tmp_path):
    file = tmp_path / "kern.py"
    file.write_text("def matmul(a, b):\n    return a @ b\n")
    options = {"device": "cpu", "out": tmp_path / "run", "plots": False, "cache": "hot", "budget": 0.01}
    rows = gemmbench.run([Problem(1, 48, 32)], [f"{file}:matmul"], **options)
    file.write_text("def matmul(a, b):\n    return a.mm(b)\n")
    with pytest.warns(UserWarning, match="matmul's source has changed"):
        assert apply(model, rows.attrs["path"]).replaced["0"][1].provider == "matmul"


@pytest.mark.gpu
def test_the_callers_own_tensors_do_not_make_a_run_shared(gpu, tmp_path):
    torch.ones(1, device="cuda")
    if Sensors(gpu).other_processes():
        pytest.skip("another process has the card open")
    rows = gemmbench.run([Problem(8, 64, 64)], "torch", out=tmp_path / "run", plots=False, budget=0.01)
    assert (rows["status"][0], "shared" in str(rows["flags"][0])) == ("ok", False)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["triton", "tilelang", "cublaslt", "deepgemm"])
def test_from_a_real_run_in_graphs_that_outlive_it_and_under_inductor(gpu, name, tmp_path):
    rows = gemmbench.run([Problem(16, 1920, 8192)], name, out=tmp_path / "run", plots=False, budget=0.01)
    layer = nn.Linear(8192, 1920, bias=False, device="cuda", dtype=torch.bfloat16).requires_grad_(False)
    applied, captured = apply(layer, rows.attrs["path"], tokens=[130]), []
    assert [winner.provider for winner in applied.replaced[""].values()] == [name, name]
    for m in (16, 130):
        x, graph = torch.randn(m, 8192).to(layer.weight), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            captured.append((x, layer(x), graph))
    torch.testing.assert_close(
        torch.compile(layer, fullgraph=True)(x), x @ layer.weight.T, atol=0.03, rtol=0.02
    )
    applied.undo()
    del applied
    gc.collect()
    litter = [torch.full((2**size,), -1, dtype=torch.int32, device="cuda") for size in [*range(6, 22)] * 4]
    for x, y, graph in captured:
        x.normal_()
        graph.replay()
        torch.testing.assert_close(y, x @ layer.weight.T, atol=0.03, rtol=0.02)
    assert all((tensor == -1).all() for tensor in litter)
