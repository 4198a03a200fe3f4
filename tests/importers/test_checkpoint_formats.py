"""A quantised checkpoint gets the dtypes that vLLM runs for it, or a warning that names what is unknown."""

import json

import pytest
from hypothesis import given, settings, strategies as st

from gemmbench import InputError, import_suite
from gemmbench.importers.quantisation import Quantisation
from helpers import ROOT

CASES = ROOT / "tests/fixtures/import"
LLAMA = json.loads((CASES / "gptq-sidecar/config.json").read_text())
MOE = json.loads((CASES / "expert-dtype-fp4.json").read_text())
DENSE = ("qkv", "o", "gate_up", "down")
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 128}


def each(dtype, count=2, labels=DENSE):
    return {(label, dtype): count for label in labels}


def quantised(made):
    """How many layers of each label and dtype there are, without those in 16 bits."""
    found = {(case.label, case.problem.dtype): case.count for case in made.suite.cases}
    return {key: count for key, count in found.items() if key[1] not in ("bf16", "fp16")}


def experts(dense, routed, count=2):
    return each(dense, count, ["qkv", "o"]) | each(routed, count, ["experts_gate_up", "experts_down"])


def check(made, expected, warning):
    assert quantised(made) == expected
    others = [text for text in made.warnings if not text.startswith(("kept in", "tokens go"))]
    assert warning in "\n".join(others) if warning else others == []


@pytest.mark.parametrize(
    ("name", "expected", "warning"),
    [
        ("gptq-sidecar", each("fp16_int4_sym"), ""),
        ("expert-dtype-fp4.json", experts("fp8_block", "bf16_mxfp4"), ""),
        ("modelopt-fp8-pb-wo.json", each("fp8_block"), ""),
        ("fp8-dynamic.json", each("fp8_row"), ""),
        ("ct-exact-name-vs-regex.json", each("bf16_int4_sym"), "as in vLLM: model.layers.0.mlp.down_proj"),
        ("gptq-lm-head.json", each("fp16_int4_sym") | {("lm_head", "fp16_int4_sym"): 1}, ""),
        ("gptq-dynamic-bits.json", each("bf16_int4_sym", 1), "no bf16_int8, so these are measured in bf16"),
        ("autoround-mxfp4.json", each("bf16_mxfp4"), ""),
        ("autoround-fp8-block.json", each("fp8_block"), ""),
        ("nvfp4-method.json", each("bf16_nvfp4"), ""),
        ("quark-fp8.json", each("fp8"), ""),
        ("fp8-ignore-fused.json", each("fp8") | {("qkv", "fp8"): 1}, ""),
        ("mlx-4bit.json", {}, "no such quantisation, so these are measured in bf16: qkv, o, gate_up, down"),
        ("qwen35-defaults.json", {}, "defaults are used: linear_key_head_dim 128, linear_value_head_dim"),
    ],
)
def test_checkpoints(name, expected, warning):
    check(import_suite(CASES / name, tokens=[4]), expected, warning)


def test_deepseek_without_latent_attention_is_refused():
    with pytest.raises(InputError, match="use_mla is false"):
        import_suite(CASES / "deepseek-no-mla.json")


def quark(dtype, qscheme, **more):
    return {key: {"dtype": dtype, "qscheme": qscheme, **more} for key in ("weight", "input_tensors")}


@pytest.mark.parametrize(
    ("config", "quantisation", "expected", "warning"),
    [
        (MOE, {"quant_method": "fp8", "activation_scheme": "dynamic"}, experts("fp8_row", "fp8"), ""),
        (MOE, {"quant_method": "fp8", "store_dtype": "mxfp4"}, experts("fp8", "bf16_mxfp4"), ""),
        (MOE, {"quant_method": "fp8", "expert_dtype": "fp6"}, each("fp8", 2, ["qkv", "o"]), "has no fp6"),
        (MOE, GPTQ | {"dynamic": {r"-:.*\.0\..*": {}}}, experts("bf16_int4_sym", "bf16_int4_sym", 1), ""),
        (
            MOE,
            GPTQ | {"dynamic": {r"+:.*": {"group_size": 64}}},
            experts("bf16_int4_sym", "bf16_int4_sym"),
            "",
        ),
        (
            LLAMA,
            GPTQ | {"modules_in_block_to_quantize": [["mlp.down_proj"], ["self_attn.o_proj"]]},
            each("fp16_int4_sym", 2, ["o", "down"]),
            "",
        ),
        (
            LLAMA,
            GPTQ
            | {"quant_method": "auto-round", "extra_config": {"o_proj": {"bits": 16}, "mlp.*": {"bits": 2}}},
            {("qkv", "fp16_int4_sym"): 2},
            "no fp16_int2, so these are measured in fp16: gate_up, down",
        ),
        (
            LLAMA,
            {
                "quant_method": "quark",
                "global_quant_config": quark("fp4", "per_group", group_size=32),
                "layer_quant_config": {"*self_attn*": quark("fp8_e4m3", "per_channel")},
            },
            each("fp8_row", 2, ["qkv", "o"]) | each("bf16_mxfp4", 2, ["gate_up", "down"]),
            "",
        ),
        (
            LLAMA,
            GPTQ | {"desc_act": True, "rotate": 1},
            each("fp16_int4_sym"),
            "unread keys: desc_act, rotate",
        ),
        (
            LLAMA,
            {"quant_method": "quark", "global_quant_config": quark("int8", "per_tensor", outliers=8)},
            each("int8_row"),
            "unread keys: outliers",
        ),
        (LLAMA | {"quantization_bit": 4}, None, {}, "may say that the model is quantised: quantization_bit"),
    ],
)
def test_keys_are_read_or_named(tmp_path, config, quantisation, expected, warning):
    (tmp_path / "config.json").write_text(json.dumps(config | {"quantization_config": quantisation}))
    check(import_suite(tmp_path, tokens=[4]), expected, warning)


@pytest.mark.parametrize(
    ("name", "expected", "warning"),
    [("quant_config.json", each("fp16_int4"), ""), ("quanto_qmap.json", {}, "quanto_qmap.json was not read")],
)
def test_a_side_file_is_read_or_named(tmp_path, name, expected, warning):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA))
    (tmp_path / name).write_text('{"w_bit": 4, "q_group_size": 128, "zero_point": true, "version": "GEMM"}')
    check(import_suite(tmp_path, tokens=[4]), expected, warning)


@settings(max_examples=40, derandomize=True)
@given(
    st.sampled_from(
        ["fp8", "gptq", "awq", "auto-round", "quark", "compressed-tensors", "modelopt", "new", ""]
    ),
    st.from_regex(r"x[0-9]{1,4}", fullmatch=True),
    st.sampled_from([True, 4, "text", [1], {"a": 1}]),
)
def test_an_unknown_key_is_named_under_any_method(method, key, value):
    quantisation = Quantisation({"quant_method": method, key: value}, {}, "bf16", has_experts=False)
    assert quantisation.notes() == [f"the quantisation config has unread keys: {key}"]
