"""Suites from the models that transformers builds."""

import json

import pytest
import transformers

from gemmbench import InputError, Problem, import_suite
from helpers import ROOT

CASES = ROOT / "tests/fixtures/import"
SIZES = {
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 96,
    "vocab_size": 1024,
    "pad_token_id": 0,
    "dtype": "bfloat16",
}
ROUTED = {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 128}
LATENT = json.loads((CASES / "moe_other_key.json").read_text())
DENSE = {"qkv": (512, 256, 4), "o": (256, 256, 4), "gate_up": (1024, 256, 4), "down": (256, 512, 4)}


@pytest.fixture
def imported(tmp_path):
    def load(config, **options):
        (tmp_path / "config.json").write_text(json.dumps(config))
        return import_suite(tmp_path, tokens=[4], **options)

    return load


def layers(made):
    return {case.label: (case.problem.n, case.problem.k, case.count) for case in made.suite.cases}


@pytest.mark.parametrize(
    ("name", "dtype", "head"),
    [
        ("reward_model.json", "bf16", {"score": (1, 256, 1)}),
        ("odd_vocab.json", "bf16", {"lm_head": (49216, 256, 1)}),
        ("sidecar", "fp8", {"lm_head": (1024, 256, 1)}),
        ("sidecar/config.json", "fp8", {"lm_head": (1024, 256, 1)}),
        ("quant_algo_only.json", "fp8", {"lm_head": (1024, 256, 1)}),
        ("fp8_dynamic.json", "fp8_row", {"lm_head": (1024, 256, 1)}),
    ],
)
def test_heads_and_dtypes(name, dtype, head):
    made = import_suite(CASES / name, tokens=[4])
    assert layers(made) == DENSE | head
    assert [case.problem.dtype for case in made.suite.cases] == [dtype] * 4 + ["bf16"]


def test_experts_under_another_key():
    made = import_suite(CASES / "moe_other_key.json", tokens=[4])
    expected = {"gate_up": (1024, 256, 1), "down": (256, 512, 1), "router": (8, 256, 3)}
    for kind in ("experts", "shared"):
        expected |= {f"{kind}_gate_up": (256, 256, 3), f"{kind}_down": (256, 128, 3)}
    assert layers(made).items() >= expected.items()
    assert not any("not read" in warning or "defaults" in warning for warning in made.warnings)


def test_a_default_is_used_and_named():
    made = import_suite(CASES / "gemma3_defaults.json")
    assert layers(made) == DENSE | {"lm_head": (262208, 256, 1)}
    assert made.warnings == ["not in the config, so transformers' defaults are used: vocab_size 262208"]


@pytest.mark.parametrize(
    "change",
    [
        {"hidden_act": "novel"},
        {"rope_scaling": {"rope_type": "novel"}},
        {"pad_token_id": 5000},
        {"hidden_size": "256", "intermediate_size": 512.0},
        {"attention_bias": None},
    ],
)
def test_a_key_that_transformers_refuses_changes_no_layer(imported, change):
    config = SIZES | {"model_type": "llama"}
    made = imported(config | change)
    assert layers(made) == layers(imported(config))
    assert made.warnings[0].startswith("built only from the keys that shape a weight, because transformers")


def test_heads_need_not_divide_the_hidden_size(imported):
    found = layers(imported(SIZES | {"model_type": "llama", "num_attention_heads": 6}))
    assert found["qkv"] == ((6 + 2 + 2) * 96, 256, 2)


@pytest.mark.parametrize("kind", ["deepseek_v3", "kimi_k2"])
def test_experts_in_every_second_layer(imported, kind):
    found = layers(imported(LATENT | {"model_type": kind, "moe_layer_freq": 2}))
    assert [found[name] for name in ("gate_up", "down", "experts_down", "shared_down", "router")] == [
        (1024, 256, 3),
        (256, 512, 3),
        (256, 128, 1),
        (256, 128, 1),
        (8, 256, 1),
    ]


@pytest.mark.parametrize(("gated", "heads"), [(True, 8 + 2 + 2), (False, 4 + 2 + 2)])
def test_attention_with_and_without_a_gate(imported, gated, heads):
    config = SIZES | {"model_type": "qwen3_5_text", "layer_types": ["full_attention"] * 2}
    assert layers(imported(config | {"attn_output_gate": gated}))["qkv"] == (heads * 96, 256, 2)


def test_the_compressor_is_one_unquantised_gemm_on_every_gpu(imported):
    config = SIZES | {"model_type": "deepseek_v4", "head_dim": 512, "num_key_value_heads": 1}
    config |= {"compress_ratios": [4, 128], "index_head_dim": 128, "index_n_heads": 4, "o_groups": 2}
    config |= {"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}}
    problems = [(case.label, case.problem) for case in imported(config | ROUTED, tp=2).suite.cases]
    assert {(label, problem) for label, problem in problems if "kv_gate" in label} == {
        ("compressor_kv_gate", Problem(4, 4 * 512, 256, "bf16", "fp32")),
        ("compressor_kv_gate", Problem(4, 2 * 512, 256, "bf16", "fp32")),
        ("indexer_kv_gate", Problem(4, 4 * 128, 256, "bf16", "fp32")),
    }
    assert (dict(problems)["indexer_q_b"].n, dict(problems)["experts_down"].dtype) == (512, "bf16_mxfp4")


@pytest.mark.parametrize(("tp", "width"), [(1, 2880), (2, 1472), (4, 768), (8, 384)])
def test_gpt_oss_experts_are_padded_to_64(imported, tp, width):
    config = SIZES | {"model_type": "gpt_oss", "num_local_experts": 8, "num_experts_per_tok": 2}
    config |= {"hidden_size": 2880, "intermediate_size": 2880, "num_attention_heads": 8}
    made = imported(config | {"quantization_config": {"quant_method": "mxfp4"}}, tp=tp)
    narrow = [(c.problem.n, c.problem.k) for c in made.suite.cases if c.problem.dtype == "bf16_mxfp4"]
    assert narrow == [(2 * width, 2880), (2880, width)]


def test_experts_that_are_stored_transposed_and_a_model_without_a_plan(imported):
    quantisation = {"quant_method": "fp8", "modules_to_not_convert": ["model.layers.*.self_attn"]}
    config = SIZES | {"model_type": "gpt_oss", "num_local_experts": 8, "num_experts_per_tok": 2}
    made = imported(config | {"intermediate_size": 384, "quantization_config": quantisation}, tp=2)
    assert layers(made) == {
        "qkv": ((2 + 1 + 1) * 96, 256, 2),
        "o": (256, 2 * 96, 2),
        "router": (8, 256, 2),
        "experts_gate_up": (384, 256, 2),
        "experts_down": (256, 192, 2),
        "lm_head": (512, 256, 1),
    }
    assert [case.problem.m for case in made.suite.cases if case.problem.dtype == "fp8"] == [8, 8]
    assert "the biases were left out; --fused adds them" in made.warnings


def test_linear_attention_in_a_multimodal_model(imported):
    text = SIZES | {"model_type": "qwen3_5_text", "layer_types": ["linear_attention", "full_attention"]}
    text |= {"linear_num_key_heads": 2, "linear_num_value_heads": 4, "unheard_of_dim": 3}
    text |= {"linear_key_head_dim": 16, "linear_value_head_dim": 32}
    made = imported({"model_type": "qwen3_5", "text_config": text, "vision_config": {"depth": 1}}, tp=2)
    assert {label: shape for label, shape in layers(made).items() if "linear" in label} == {
        "linear_attn_in_qkvz": (2 * 16 + 2 * 2 * 32, 256, 1),
        "linear_attn_in_ba": (4, 256, 1),
        "linear_attn_out_proj": (256, 64, 1),
    }
    assert made.warnings == [
        "not modelled: the vision encoder",
        "these keys were not read, and may change the layers: unheard_of_dim",
    ]


def test_a_checkpoints_own_code_never_runs(imported, tmp_path):
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = SIZES | {"auto_map": {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}}
    with pytest.raises(InputError, match="no model_type 'own', and a checkpoint's own code is never run"):
        imported(config | {"model_type": "own"})
    made = imported(config | {"model_type": "llama", "attn_implementation": "acme/kernel"})
    assert (made.warnings, (tmp_path / "ran").exists()) == ([], False)


def test_no_kernel_is_loaded_from_the_hub(imported, monkeypatch):
    kernels = pytest.importorskip("kernels")
    loaded = []
    monkeypatch.setattr(kernels, "get_kernel", loaded.append)
    monkeypatch.setattr(
        transformers.LlamaForCausalLM, "post_init", lambda self: kernels.get_kernel("acme/kernel")
    )
    with pytest.raises(InputError, match="code from the hub is never run"):
        imported(SIZES | {"model_type": "llama"})
    assert loaded == []


def test_a_mamba_config_as_transformers_saves_it(imported):
    config = transformers.Mamba2Config(
        hidden_size=64, num_heads=4, head_dim=32, n_groups=2, state_size=8, num_hidden_layers=2
    )
    found = layers(imported(json.loads(config.to_json_string()), tp=2))
    assert (found["in_proj"], found["out_proj"]) == ((128 + 2 * 8 + 2, 64, 2), (64, 64, 2))


def test_what_transformers_cannot_build(imported):
    with pytest.raises(InputError, match=r"cannot build this gpt_oss model: .*head_dim"):
        imported(SIZES | {"model_type": "gpt_oss", "head_dim": "wide"})
    with pytest.raises(InputError, match="hidden_size must be a whole number from 1, not 0"):
        imported(SIZES | {"model_type": "gpt_oss", "hidden_size": 0})
