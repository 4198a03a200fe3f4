"""Suites from torch modules, against torch's own count of FLOPs."""

import pytest
import torch
import transformers
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from gemmbench import Problem, import_suite
from helpers import cli

aten = torch.ops.aten


def gpt(attention):
    config = transformers.GPT2Config(n_layer=2, n_embd=48, n_head=4, vocab_size=211, use_cache=False)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention)
    tokens = torch.randint(211, (3, 10))
    return model, {"input_ids": tokens, "labels": tokens}


def vit(attention):
    sizes = {"hidden_size": 48, "intermediate_size": 80, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = transformers.ViTConfig(**sizes, image_size=32, patch_size=8, num_labels=7)
    model = transformers.AutoModelForImageClassification.from_config(config, attn_implementation=attention)
    return model, {"pixel_values": torch.randn(3, 3, 32, 32), "labels": torch.arange(3)}


def found(made):
    return {(case.label, case.problem): case.count for case in made.suite.cases}


def flops(made):
    return sum(case.count * case.problem.flops for case in made.suite.cases)


@pytest.mark.parametrize("train", [False, True])
@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("make", [gpt, vit])
def test_the_flops_are_those_that_torch_counts(make, attention, train):
    model, inputs = make(attention)
    made = import_suite(model, inputs=inputs, train=train)
    assert all(weight.grad is None and not weight.is_meta for weight in model.parameters())
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        loss = model(**inputs).loss
        if train:
            loss.backward()
    counts = counter.get_flop_counts()["Global"]
    left_out = {
        "convolutions": counts.get(aten.convolution, 0) + counts.get(aten.convolution_backward, 0),
        "attention": counts[aten.bmm] * (attention == "sdpa"),
    }
    assert flops(made) == counter.get_total_flops() - sum(left_out.values())
    assert {text for text in made.warnings if text.startswith("left out")} == {
        f"left out: {what}, with {100 * part / counter.get_total_flops():.3g}% of the FLOPs"
        for what, part in left_out.items()
        if part
    }


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(16, 24, bias=False), nn.Linear(24, 16, bias=False)

    def forward(self, x):
        return x + self.down(self.up(x).relu())


def test_layers_have_their_names_and_like_blocks_add_up():
    with torch.device("meta"):
        model = nn.Sequential(nn.Linear(8, 16, bias=False), Block(), Block(), nn.Linear(16, 5, bias=False))
    model[3].requires_grad_(False)
    assert found(import_suite(model.bfloat16(), inputs="2x3x8", train=True)) == {
        ("0", Problem(6, 16, 8)): 1,
        ("0_wgrad", Problem(16, 8, 6, layout="tn")): 1,
        ("*.up", Problem(6, 24, 16)): 2,
        ("*.up_dgrad", Problem(6, 16, 24, layout="nn")): 2,
        ("*.up_wgrad", Problem(24, 16, 6, layout="tn")): 2,
        ("*.down", Problem(6, 16, 24)): 2,
        ("*.down_dgrad", Problem(6, 24, 16, layout="nn")): 2,
        ("*.down_wgrad", Problem(16, 24, 6, layout="tn")): 2,
        ("3", Problem(6, 5, 16)): 1,
        ("3_dgrad", Problem(6, 16, 5, layout="nn")): 1,
    }


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_recomputed_layer_counts_twice(reentrant):
    class Recomputed(Block):
        def forward(self, x):
            return checkpoint(super().forward, x, use_reentrant=reentrant)

    model = Recomputed()
    made = import_suite(model, inputs=torch.ones(4, 16, requires_grad=True), train=True)
    counts = {case.label: case.count for case in made.suite.cases}
    assert (counts["up"], counts["up_dgrad"], counts["up_wgrad"], model.up.weight.grad) == (2, 1, 1, None)


@pytest.mark.parametrize("train", [False, True])
def test_torchs_own_transformer_layer_hides_no_product(train):
    layer = nn.TransformerEncoderLayer(16, 2, 40, batch_first=True).eval()
    made = import_suite(layer, inputs=torch.ones(3, 5, 16, requires_grad=True), train=train)
    assert flops(made) == (3 if train else 1) * 2 * 15 * 16 * (4 * 16 + 2 * 40)
    assert any(text.startswith("left out: attention") for text in made.warnings)


def test_a_module_that_reads_its_values_runs_for_real_and_is_left_as_it_was():
    class Picky(Block):
        def __init__(self):
            super().__init__()
            self.norm = nn.BatchNorm1d(16)

        @torch.inference_mode()
        def forward(self, x):
            return self.up(self.norm(x[x[:, 0] > 2])) @ torch.ones(24)

    model = Picky()
    made = import_suite(model, inputs=torch.arange(6.0)[:, None].repeat(1, 16))
    assert found(made) == {("up", Problem(3, 24, 16, "fp32")): 1}
    assert made.warnings[0].startswith("it ran on real tensors")
    assert "left out: aten::mv, whose FLOPs are not known (1 call)" in made.warnings
    assert not model.norm.running_mean.any()
    assert not any(part._forward_hooks or part._forward_pre_hooks for part in model.modules())


def test_a_recurrent_layer_is_named():
    made = import_suite(nn.LSTM(8, 16), inputs="5x2x8")
    assert flops(made) == 2 * 5 * 2 * (4 * 16) * (8 + 16)
    assert any("cuDNN" in text for text in made.warnings)


def test_dtypes_quantise_only_the_products_by_weights():
    model, inputs = gpt("eager")
    wide, narrow = import_suite(model, inputs=inputs, train=True, dtype="bf16,fp8_row").suite.steps
    assert {key[2].dtype for key, _ in wide.calls} == {"bf16"}
    assert {(key[2].batch > 1, key[2].dtype, key[2].quantize) for key, _ in narrow.calls} == {
        (True, "bf16", False),
        (False, "fp8_row", True),
    }
    assert len({sum(key[2].flops * n for key, n in step.calls) for step in (wide, narrow)}) == 1


FILE = """
import torch
from sizes_beside_it import WIDTH
print("building")

def huge():
    return torch.nn.Linear(WIDTH, 2**20, bias=False).half(), torch.ones(4, WIDTH).half()

small, number = torch.nn.Linear(8, 2), 3
"""


@pytest.mark.parametrize(
    ("arguments", "status", "text"),
    [
        (["net.py:huge"], 0, "{label: Linear, m: 4, n: 1048576, k: 1048576, count: 1}"),
        (["net.py:small", "--inputs", "5x8", "--dtype", "bf16"], 0, "m: 5, n: 2, k: 8"),
        (["net.py:small"], 2, "needs inputs"),
        (["net.py:small", "--inputs", "5x9"], 2, "the module does not run: RuntimeError"),
        (["net.py:small", "--inputs", "5x8:wide"], 2, "--inputs takes shapes"),
        (["net.py:small", "--tp", "2"], 2, "--tp does not apply to a torch module"),
        (["net.py:number"], 2, "not int"),
        (["net.py:other"], 2, "has nothing named other"),
        (["net.py"], 2, "net.py:NAME"),
        (["gone.py:small"], 2, "gone.py: no such file"),
    ],
)
def test_a_module_in_a_file(tmp_path, monkeypatch, arguments, status, text):
    (tmp_path / "net.py").write_text(FILE)
    (tmp_path / "sizes_beside_it.py").write_text("WIDTH = 2**20")
    monkeypatch.chdir(tmp_path)
    result = cli("import", *arguments)
    assert (result.returncode, "building" in result.stdout) == (status, False)
    assert text in (result.stderr if status else result.stdout)
