"""Suites from model configs, and the totals that they give."""

import json
from collections import Counter

import pytest
import torch

import gemmbench
from gemmbench import InputError, import_suite, load_suite
from gemmbench.importers.model_layers import _DENSE
from gemmbench.suite.load import parse_suite
from helpers import cli, store_run

QWEN3_8B = {
    "model_type": "qwen3",
    "hidden_size": 4096,
    "intermediate_size": 12288,
    "num_hidden_layers": 36,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "vocab_size": 151936,
    "torch_dtype": "bfloat16",
}
DEEPSEEK_V3 = {
    "model_type": "deepseek_v3",
    "hidden_size": 7168,
    "intermediate_size": 18432,
    "moe_intermediate_size": 2048,
    "num_hidden_layers": 61,
    "first_k_dense_replace": 3,
    "num_attention_heads": 128,
    "q_lora_rank": 1536,
    "kv_lora_rank": 512,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
    "n_routed_experts": 256,
    "n_shared_experts": 1,
    "num_experts_per_tok": 8,
    "vocab_size": 129280,
    "quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]},
}


@pytest.fixture
def imported(tmp_path):
    def load(config, **options):
        (tmp_path / "config.json").write_text(json.dumps(config))
        return import_suite(tmp_path / "config.json", **options)

    return load


def layers(made):
    return {case.label: (case.problem.n, case.problem.k, case.count) for case in made.suite.cases}


def test_qwen3_8b_and_the_shipped_suite(imported):
    made = imported(QWEN3_8B, name="qwen3-8b")
    assert layers(made) == {
        "qkv": (6144, 4096, 36),
        "o": (4096, 4096, 36),
        "gate_up": (24576, 4096, 36),
        "down": (4096, 12288, 36),
        "lm_head": (151936, 4096, 1),
    }
    assert (made.suite, made.warnings) == (load_suite("qwen3-8b"), [])


def test_tensor_parallelism(imported):
    assert list(layers(imported(QWEN3_8B, tp=4)).values()) == [
        (1536, 4096, 36),
        (4096, 1024, 36),
        (6144, 4096, 36),
        (4096, 3072, 36),
        (37984, 4096, 1),
    ]
    replicated = imported(QWEN3_8B, tp=16)
    assert (layers(replicated)["qkv"][0], "replicated on 2" in replicated.warnings[0]) == (
        (2 + 1 + 1) * 128,
        True,
    )
    with pytest.raises(
        InputError, match=r"config.json: --tp gives 3 parts, which does not divide num_attention_heads"
    ):
        imported(QWEN3_8B, tp=3)


def test_latent_attention_and_experts(imported):
    made = imported(DEEPSEEK_V3, tp=8, ep=8, tokens=[64])
    found, problems = layers(made), {case.label: case.problem for case in made.suite.cases}
    assert [found[name] for name in ("qkv_a", "q_b", "kv_b", "o")] == [
        (2112, 7168, 61),
        (3072, 1536, 61),
        (4096, 512, 61),
        (7168, 2048, 61),
    ]
    assert [found[name] for name in ("gate_up", "experts_gate_up", "shared_down")] == [
        (4608, 7168, 3),
        (4096, 7168, 58),
        (7168, 256, 58),
    ]
    assert problems["experts_down"].groups.rows == (2,) * 32
    assert {label for label, problem in problems.items() if problem.dtype != "fp8_block"} == {
        "router",
        "lm_head",
    }
    assert layers(imported(DEEPSEEK_V3, tp=8))["experts_gate_up"] == (512, 7168, 58)


def test_token_counts_that_give_one_problem_do_not_add_up(imported):
    suite = imported(DEEPSEEK_V3, ep=32, tokens=[1, 2]).suite
    assert [case.count for case in suite.cases if case.label == "experts_down"] == [58]
    assert [{key[1]: count for key, count in step.calls}["experts_down"] for step in suite.steps] == [58, 58]


def test_what_cannot_be_modelled_is_named_and_not_guessed(imported):
    text = {
        **QWEN3_8B,
        "model_type": "qwen3_5_text",
        "layer_types": ["linear_attention", "full_attention"] * 18,
    }
    made = imported({"text_config": text, "vision_config": {"depth": 27}})
    assert layers(made)["qkv"] == (2 * 4096 + 2048, 4096, 18)
    assert made.warnings == [
        "not modelled: the vision encoder",
        "not modelled: the projections of 18 linear_attention layers",
    ]
    for change, message in (
        ({"model_type": "mamba"}, "unknown model_type 'mamba'"),
        ({"hidden_size": None}, "hidden_size is missing"),
    ):
        with pytest.raises(InputError, match=message):
            imported({**QWEN3_8B, **change})


FUSED = {"q_proj": "qkv", "k_proj": "qkv", "v_proj": "qkv", "gate_proj": "gate_up", "up_proj": "gate_up"}


@pytest.mark.parametrize("model_type", _DENSE)
def test_dense_shapes_are_those_that_transformers_builds(imported, model_type):
    transformers = pytest.importorskip("transformers")
    sizes = {key: QWEN3_8B[key] for key in QWEN3_8B if key not in ("model_type", "torch_dtype")}
    config = transformers.AutoConfig.for_model(
        model_type, **{**sizes, "num_hidden_layers": 2, "head_dim": 96}
    )
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config)
    widths = Counter()
    for path, module in model.named_modules():
        if isinstance(module, torch.nn.Linear):
            parent, _, name = path.rpartition(".")
            widths[parent, FUSED.get(name, name.removesuffix("_proj")), module.in_features] += (
                module.out_features
            )
    built = Counter((name, n, k) for (_, name, k), n in widths.items())
    assert layers(imported(json.loads(config.to_json_string(use_diff=False)))) == {
        name: (n, k, count) for (name, n, k), count in built.items()
    }


SUITE = "name: made-up\nshapes: [{m: [1, 2], n: 8, k: 8, count: 10}, {m: [1, 2], n: 16, k: 8, count: 1}]"


def stored(folder, suite):
    times = {
        (1, 8): {"a": 10.0, "b": 5.0, "c": 1.0},
        (1, 16): {"a": 100.0, "b": 200.0, "c": "unsupported"},
        (2, 8): {"a": 20.0, "b": 20.0, "c": 20.0},
        (2, 16): {"a": "wrong", "b": 300.0, "c": 100.0},
    }
    results = {case.problem: times[case.problem.m, case.problem.n] for case in suite.cases}
    return store_run(folder, results, suite=suite.to_dict())


def test_totals_shares_and_savings(tmp_path):
    one, two = gemmbench.totals(stored(tmp_path, parse_suite(SUITE)))
    assert (one.title, one.totals_us, one.best_us, one.saving_us) == (
        "made-up: 1 token",
        {"a": 200, "b": 250},
        110,
        90,
    )
    assert one.missing == {"c": "unsupported on 1x16x8 bf16: c says no"}
    assert [(layer.best, one.share(layer, "b")) for layer in one.layers] == [("c", 0.2), ("a", 0.8)]
    assert (two.totals_us, two.saving_us) == ({"b": 500, "c": 300}, None)

    printed = cli("compare", tmp_path, "--providers", "a,b").stdout
    assert "saves 0.050 ms (25.0%) over a" in printed
    assert "No total for a: wrong on 2x16x8 bf16" in printed
    assert "saves 0.090 ms (45.0%) over a" in gemmbench.write_report(tmp_path).read_text()


def test_a_filtered_run_gives_no_partial_total(tmp_path):
    (step,) = gemmbench.totals(stored(tmp_path, parse_suite(SUITE).filtered(["m=1", "n=8"])))
    assert (step.totals_us, step.best_us, step.missing["a"]) == (
        {},
        None,
        "1 of 2 layers are not in this run",
    )


@pytest.mark.parametrize(
    ("shapes", "steps"),
    [
        ("[[1, 8, 8], [1, 16, 8]]", {}),
        ("[{m: 1, n: 8, k: 8, count: 3}, [5, 16, 8]]", {"all calls": [3, 1]}),
        (
            "[{m: 1, n: 8, k: 8, count: 3, dtypes: [bf16, fp8]}, [1, 16, 8]]",
            {"1 token, bf16": [3, 1], "1 token, fp8": [3, 1]},
        ),
        ("[{m: 8, n: 8, k: 8, count: 3, tokens: 1}, {m: 1, n: 4, k: 8, tokens: m}]", {"1 token": [3, 1]}),
    ],
)
def test_which_problems_make_a_step(shapes, steps):
    found = parse_suite(f"shapes: {shapes}").steps
    assert {
        step.title.removeprefix("custom: "): [count for _, count in step.calls] for step in found
    } == steps
