"""Suites from model configs, and their totals."""

import csv
import json

import pytest
from hypothesis import given, settings, strategies as st

import gemmbench
from gemmbench import Groups, InputError, Problem, import_suite, load_suite
from gemmbench.measure.outcome import Outcome
from gemmbench.render.blocks import Paragraph
from gemmbench.render.plots.figures import pictures
from gemmbench.render.tables import step_table
from gemmbench.render.text.run import totals
from gemmbench.suite.load import parse_suite
from helpers import ROOT, cli, store_run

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


CASES = ROOT / "tests/fixtures/import"
SMALL = json.loads((CASES / "odd_vocab.json").read_text()) | {"vocab_size": 1024}
SMALL_MOE = SMALL | {
    "model_type": "qwen3_moe",
    "num_experts": 8,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 128,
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
    assert problems["experts_down"].groups == Groups.routed(64, 256, 8, gpus=8)
    assert {label for label, problem in problems.items() if problem.dtype != "fp8_block"} == {
        "router",
        "lm_head",
    }
    assert layers(imported(DEEPSEEK_V3, tp=8))["experts_gate_up"] == (512, 7168, 58)


def test_token_counts_that_give_one_problem_do_not_add_up(imported):
    suite = imported(SMALL, tokens=[1, 4, 64], logits=4).suite
    assert [(case.problem.m, case.count) for case in suite.cases if case.label == "lm_head"] == [
        (1, 1),
        (4, 1),
    ]
    assert [
        [(key[2].m, count) for key, count in step.calls if key[1] in ("o", "lm_head")] for step in suite.steps
    ] == [
        [(1, 4), (1, 1)],
        [(4, 4), (4, 1)],
        [(64, 4), (4, 1)],
    ]


def test_a_faulty_config_is_refused_with_its_cause(imported):
    for change, message in (
        ({"model_type": None}, "model_type is missing"),
        ({"quantization_config": {"quant_algo": "FP8", "ignore": "lm_head"}}, "ignore must be a list"),
        ({"quantization_config": {"quant_algo": "FP8", "ignore": ["re:("]}}, "cannot read the pattern"),
        ({"hidden_size": "wide"}, "hidden_size must be a whole number"),
    ):
        with pytest.raises(InputError, match=message):
            imported({**QWEN3_8B, **change})


def test_a_key_that_nothing_reads_is_named(imported):
    made = imported(SMALL | {"ffn_dim": 64, "sliding_window_size": 8, "num_nextn_predict_layers": 1})
    assert made.warnings == [
        "not modelled: the multi-token prediction layers",
        "these keys were not read, and may change the layers: ffn_dim",
    ]


def test_a_few_tokens_touch_only_some_experts():
    rows = Groups.routed(16, 128, 8).rows
    assert (sum(rows), sum(map(bool, rows))) == (128, pytest.approx(128 * (1 - (1 - 8 / 128) ** 16), abs=2))
    assert rows == Groups.routed(16, 128, 8).rows


def test_the_draw_is_the_same_in_every_release():
    assert Groups.routed(5, 8, 2).rows == (1, 0, 2, 1, 0, 1, 3, 2)
    assert Groups.routed(16, 16, 4, gpus=4).rows == (6, 4, 7, 4)
    assert Groups.routed(40000, 4, 2, gpus=2).rows == (19912, 20239)


@settings(max_examples=30)
@given(st.sampled_from([1, 3, 50, 10**6]), st.integers(1, 8), st.integers(1, 4), st.data())
def test_routing_loses_no_token(tokens, local, gpus, data):
    top_k = data.draw(st.integers(1, local * gpus))
    assert sum(Groups.routed(tokens, local * gpus, top_k).rows) == tokens * top_k
    busiest = Groups.routed(tokens, local * gpus, top_k, gpus)
    assert busiest.count == local
    assert tokens > 50 or max(busiest.rows) <= tokens


@pytest.mark.parametrize(
    ("options", "copies", "experts", "width"),
    [({"tp": 2, "ep": 2}, 1, 4, 128), ({"tp": 2, "ep": 8}, 4, 1, 128), ({"dp": 4, "ep": 2}, 4, 4, 64)],
)
def test_experts_get_the_tokens_of_every_copy_of_attention(imported, options, copies, experts, width):
    found = {case.label: case.problem for case in imported(SMALL_MOE, tokens=[512], **options).suite.cases}
    down = found["experts_down"]
    assert (found["qkv"].m, down.groups.count, down.k) == (512, experts, width)
    assert 1 <= down.m / (512 * copies * 2 * experts / 8) < 1.1


def test_parallelism_that_cannot_be(imported):
    with pytest.raises(InputError, match="--ep 4 must divide the 2 GPUs"):
        imported(SMALL_MOE, dp=2, ep=4)
    with pytest.raises(InputError, match="--dp needs a model with experts"):
        imported(SMALL, dp=2)


def test_each_listed_dtype_has_its_own_total(imported):
    steps = imported(SMALL, dtype="bfloat16,fp8_block", tokens=[8], name="x").suite.steps
    assert {step.title: [key[2].dtype for key, _ in step.calls] for step in steps} == {
        "x: 8 tokens, bf16": ["bf16"] * 5,
        "x: 8 tokens, fp8_block": ["fp8_block"] * 4 + ["bf16"],
    }


def test_training_adds_both_gradients(imported):
    cases = imported(SMALL, tokens=[8], dtype="fp8", train=True).suite.cases
    assert [(case.label, case.problem, case.count) for case in cases if case.label.startswith("down")] == [
        ("down", Problem(8, 256, 512, "fp8", quantize=True, fast_accum=True), 4),
        ("down_dgrad", Problem(8, 512, 256, "fp8", quantize=True), 4),
        ("down_wgrad", Problem(256, 512, 8, "fp8", quantize=True), 4),
    ]
    found = {case.label: case.problem for case in imported(SMALL_MOE, tokens=[64], train=True).suite.cases}
    assert found["experts_down_dgrad"].groups == found["experts_down"].groups
    assert found["experts_down_wgrad"] == Problem(256, 128, 16, layout="tn", batch=8)


def test_each_dtypes_step_has_its_own_backward_gemms(imported):
    steps = imported(SMALL, tokens=[8], dtype="bf16,fp8_row,w4a16", train=True).suite.steps
    downs = [[(str(key[2]), n) for key, n in step.calls if key[1].startswith("down_")] for step in steps]
    wide = [(str(Problem(8, 512, 256, layout="nn")), 4), (str(Problem(256, 512, 8, layout="tn")), 4)]
    assert downs == [wide, [("8x512x256 fp8_row quantize", 4), ("256x512x8 fp8_row quantize", 4)], wide]


def test_training_takes_the_model_as_it_is(imported):
    def widths(**flags):
        made = imported(SMALL | {"vocab_size": 50257}, tokens=[8], **flags)
        return {case.label: case.problem.n for case in made.suite.cases if "grad" not in case.label}

    assert widths()["lm_head"] == 50304
    assert widths(train=True)["lm_head"] == widths(train=True, fused=True)["lm_head"] == 50257
    assert [*widths(train=True)] == ["q", "k", "v", "o", "gate", "up", "down", "lm_head"]
    assert [*widths(train=True, fused=True)] == [*widths()]


def dtypes(made):
    """The dtypes of each layer that has any but bf16, with their counts."""
    found = {}
    for case in made.suite.cases:
        found.setdefault(case.label, {})[case.problem.dtype] = case.count
    return {label: counts for label, counts in found.items() if set(counts) != {"bf16"}}


def group(weights, inputs=None, targets=("Linear",), **more):
    groups = {"group_0": {"weights": weights, "input_activations": inputs, "targets": targets}}
    return {"quant_method": "compressed-tensors", "config_groups": groups, **more}


FP8, INT8 = {"num_bits": 8, "type": "float"}, {"num_bits": 8, "type": "int", "strategy": "channel"}
EXPERTS = {"experts_gate_up": {"fp8": 4}, "experts_down": {"fp8": 4}}


@pytest.mark.parametrize(
    ("quantisation", "expected"),
    [
        ({"quant_method": "fp8", "modules_to_not_convert": ["gate", "model.layers.*.self_attn"]}, EXPERTS),
        ({"quant_algo": "FP8", "exclude_modules": ["language_model.model.layers.*.attn*"]}, EXPERTS),
        (group(FP8, FP8, ignore=[r"re:model\.layers\.\d\.self_attn"]), EXPERTS),
        (group(FP8, FP8, [r"re:.*experts\.\d+\.(gate|up|down)_proj"]), EXPERTS),
        (
            {
                "quant_method": "fp8",
                "ignored_layers": ["mlp", "q_proj", "k_proj", "v_proj", "model.layers.1"],
            },
            {"o": {"fp8": 3, "bf16": 1}},
        ),
        (
            {
                "quant_algo": "MIXED_PRECISION",
                "quantized_layers": {
                    "model.layers.0.block_sparse_moe.experts.5.w2": {"quant_algo": "FP8"},
                    "lm_head": {"quant_algo": "FP8_PER_CHANNEL_PER_TOKEN"},
                },
            },
            {"experts_down": {"fp8": 1, "bf16": 3}, "lm_head": {"fp8_row": 1}},
        ),
        (group(FP8 | {"block_structure": [128, 128]}, FP8, ["o_proj"]), {"o": {"fp8_block": 4}}),
        ({"quant_algo": None, "kv_cache_quant_algo": "FP8"}, {}),
    ],
)
def test_each_layer_has_the_checkpoints_dtype(imported, quantisation, expected):
    made = imported(SMALL_MOE | {"quantization_config": quantisation}, tokens=[1])
    assert dtypes(made) == expected
    assert not any("not found" in warning for warning in made.warnings)


def test_a_listed_module_that_is_not_there_is_named(imported):
    quantisation = {"quant_algo": "FP8", "ignore": ["model.layers.0.mixer", "model.norm", "model.layers.4*"]}
    made = imported(SMALL | {"quantization_config": quantisation})
    assert made.warnings[0] == "the quantisation config names modules that were not found: layers.N.mixer"


@pytest.mark.parametrize(
    ("quantisation", "dtype"),
    [
        ({"quant_method": "gptq", "bits": 4, "group_size": 128}, "bf16_int4_sym"),
        ({"quant_method": "gptq", "bits": 4, "group_size": 128, "sym": False}, "bf16_int4"),
        (group({"num_bits": 4, "type": "int", "group_size": 128}), "bf16_int4_sym"),
        (group({"num_bits": 4, "type": "int", "group_size": 128, "symmetric": False}), "bf16_int4"),
        (group({"num_bits": 4, "type": "float", "group_size": 16}), "bf16_nvfp4"),
        ({"quant_method": "awq", "bits": 4, "group_size": 128}, "bf16_int4"),
        (group(INT8, INT8), "int8_row"),
        ({"quant_method": "mxfp4"}, "bf16_mxfp4"),
        ({"quant_algo": "NVFP4"}, "bf16_nvfp4"),
    ],
)
def test_a_checkpoint_keeps_its_format(imported, quantisation, dtype):
    made = imported(SMALL | {"quantization_config": quantisation})
    assert dtypes(made) == {label: {dtype: 4} for label in ("qkv", "o", "gate_up", "down")}
    assert made.warnings == ["kept in bf16: lm_head"]


def test_a_format_that_gemmbench_lacks_is_named(imported):
    made = imported(SMALL | {"quantization_config": {"quant_method": "gptq", "bits": 3}})
    assert (dtypes(made), made.warnings) == (
        {},
        ["gemmbench has no bf16_int3, so these are measured in bf16: qkv, o, gate_up, down"],
    )


def test_an_awq_checkpoint():
    made = import_suite(CASES / "awq.json", tokens=[1])
    assert [case.problem.dtype for case in made.suite.cases] == ["fp16_int4"] * 4 + ["fp16"]


@pytest.mark.parametrize(("group", "block"), [(32, 32), (64, 64), (256, 128), (-1, 128)])
def test_a_checkpoints_group_size_is_the_scale_block(imported, group, block):
    made = imported(SMALL | {"quantization_config": {"quant_method": "gptq", "group_size": group}})
    assert {case.problem.scale_block for case in made.suite.cases if case.label != "lm_head"} == {block}
    assert made.warnings[-1].endswith("in the checkpoint, but 128 in bf16_int4_sym") == (group != block)


def test_a_depth_that_a_format_cannot_hold(imported):
    config = SMALL | {"intermediate_size": 2880}

    def down(config, **flags):
        made = imported(config, tokens=[1], **flags)
        return [str(case.problem) for case in made.suite.cases if case.label == "down"], made.warnings

    assert down(config, dtype="bf16,w4a16")[0] == ["1x256x2880 bf16", "1x256x2880 bf16_int4 scale_block 64"]
    problems, warnings = down(config | {"quantization_config": {"quant_method": "mxfp4"}}, tp=4)
    assert problems == ["1x256x736 bf16_mxfp4"]
    assert "k of down was padded from 720 to 736, to hold whole scale blocks" in warnings
    with pytest.raises(InputError, match="down: bf16_mxfp4 needs k to be a multiple of 32, not 720"):
        down(config, dtype="bf16,bf16_mxfp4", tp=4)


def test_fused_adds_biases_the_activation_and_quantising(imported):
    config = SMALL_MOE | {"model_type": "qwen2_moe", "shared_expert_intermediate_size": 256}
    made = imported(config, tokens=[4], dtype="bf16,fp8_block,bf16_int4", fused=True)
    problems = [(case.label, case.problem) for case in made.suite.cases]
    assert {label for label, problem in problems if problem.bias} == {"qkv"}
    assert {(label, problem.activation) for label, problem in problems if problem.activation != "none"} == {
        ("shared_gate_up", "swiglu")
    }
    assert all(p.quantize == (p.dtype == "fp8_block") for label, p in problems if label != "experts")
    assert [len(step.calls) for step in made.suite.steps] == [8] * 3
    assert not any("bias" in warning or "activation" in warning for warning in made.warnings)
    gemma = imported(SMALL | {"hidden_activation": "gelu_pytorch_tanh"}, fused=True)
    assert gemma.warnings == ["the activation gelu_pytorch_tanh is measured as swiglu"]


def experts_of(made):
    return [case for case in made.suite.cases if case.label.startswith("experts")]


@pytest.mark.parametrize(
    ("gpus", "m", "n", "experts", "top_k", "warning"),
    [
        ({"tp": 8}, 16, 256, 256, 8, ""),  # vLLM's file for it is E=256,N=256
        ({"tp": 8, "ep": 8}, 16, 2048, 32, 1, "on average 1 of its 8 experts"),
        ({"tp": 8, "ep": 2}, 16, 512, 128, 4, "on average 4 of its 8 experts"),
        ({"tp": 2, "dp": 4}, 64, 256, 256, 8, ""),
        ({"ep": 32}, 512, 2048, 8, 1, "rounded up to 1, which gives 4 times the rows"),
    ],
)
def test_fused_experts_are_what_one_gpu_is_given(imported, gpus, m, n, experts, top_k, warning):
    made = imported(DEEPSEEK_V3 | {"num_hidden_layers": 5}, tokens=[16], fused=True, **gpus)
    layer = Problem(m, n, 7168, "fp8_block", op="moe", experts=experts, top_k=top_k)
    assert [(case.label, case.problem, case.count) for case in experts_of(made)] == [("experts", layer, 2)]
    (step,) = made.suite.steps
    assert step.title.endswith(": 16 tokens") and len(step.calls) == len(made.suite.cases)
    shares = [text for text in made.warnings if "every token" in text or "busiest" in text]
    assert [text.endswith(warning) for text in shares] == [True] * bool(warning)


def test_fused_experts_keep_each_layers_dtype(imported):
    awq = {"quant_method": "awq", "bits": 4, "group_size": 128, "modules_to_not_convert": ["layers.0"]}
    config = SMALL_MOE | {"moe_intermediate_size": 384, "quantization_config": awq, "dtype": "float16"}
    for tp, n, block in ((1, 384, 128), (2, 192, 64)):  # vLLM halves the group until it fits
        made = imported(config, tokens=[4], tp=tp, fused=True)
        found = [(c.problem.dtype, c.problem.n, c.problem.scale_block, c.count) for c in experts_of(made)]
        assert found == [("fp16", n, 0, 1), ("fp16_int4", n, block, 3)]
        assert ("128 of K in the checkpoint, but 64" in made.text) == (tp == 2)


DOWN_IN_BF16 = {"quant_method": "fp8", "weight_block_size": [128, 128], "ignored_layers": ["down_proj"]}
UNGATED = {"model_type": "nemotron_h", "hybrid_override_pattern": "*E*E", "n_routed_experts": 8}


@pytest.mark.parametrize(
    ("config", "options", "reason"),
    [
        ({}, {"dtype": "bf16,fp8_row"}, "not fp8_row"),
        ({}, {"train": True}, "has no backward pass"),
        ({"model_type": "gpt_oss", "num_local_experts": 8}, {}, "has no biases"),
        ({"quantization_config": DOWN_IN_BF16}, {}, "one dtype for gate_up and down"),
        ({"moe_intermediate_size": 48}, {"dtype": "bf16_int4"}, "a multiple of 32, not 48"),
        (UNGATED, {}, "needs a gated activation"),
    ],
)
def test_experts_that_are_no_moe_layer_stay_two_gemms(imported, config, options, reason):
    made = imported(SMALL_MOE | config, tokens=[4], fused=True, **options)
    forward = [case for case in experts_of(made) if not case.label.endswith("grad")]
    assert len({case.label for case in forward}) == 2
    assert all(case.problem.groups and case.problem.m == 8 for case in forward)
    assert [text.endswith(reason) for text in made.warnings if "two grouped GEMMs" in text] == [True]


def test_an_moe_layer_in_a_models_steps(imported, tmp_path):
    made = imported(SMALL_MOE, tokens=[4], dtype="bf16,fp8_block,bf16_int4", fused=True)
    times = {"bf16": 100.0, "fp8_block": 60.0, "bf16_int4": 40.0}
    results = {p: {"a": times[p.dtype] if p.experts else 1.0} for p in (c.problem for c in made.suite.cases)}
    store_run(tmp_path / "run", results, suite=made.suite.to_dict())
    rows = list(csv.DictReader(cli("export", tmp_path / "run", "--format", "steps").stdout.splitlines()))
    # Each of the 4 blocks has qkv, o, a router and the experts. Then comes the head.
    assert [float(row["step_us"]) for row in rows] == [413, 253, 173]
    narrow = 4 * (512 * 256 + 256 * 256 + 8 * 3 * 128 * 256)
    wide = 2 * (4 * 8 * 256 + 1024 * 256)
    per_weight = [2, 1 + 4 / 128**2, 0.5 + 2.5 / 128]
    assert [int(row["weight_bytes"]) for row in rows] == [wide + narrow * size for size in per_weight]


def test_a_hub_id_fetches_only_config_files(tmp_path, monkeypatch):
    asked = []

    def download(repository, name, revision=None):
        asked.append(name)
        if repository != "acme/Small-1.5B":
            raise OSError("404")
        return CASES / "sidecar" / name

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    monkeypatch.chdir(tmp_path)
    made = import_suite("acme/Small-1.5B")
    assert (made.suite.name, dtypes(made)["o"]) == ("Small-1.5B", {"fp8": 4})
    (tmp_path / "models").mkdir()
    for mistyped in ("acme/config.json", "models/small", "./acme/small"):
        with pytest.raises(InputError, match="No such file"):
            import_suite(mistyped)
    assert asked[:2] == ["config.json", "hf_quant_config.json"]
    assert all(name.endswith("config.json") for name in asked)
    with pytest.raises(
        InputError, match="acme/other: no such file, and the hub did not give its config: 404"
    ):
        import_suite("acme/other")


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

    assert " 0.200 0.250 0.150 " in " ".join(cli("compare", tmp_path, "--providers", "a,b").stdout.split())
    printed = cli("compare", tmp_path, "--providers", "a,b", "--all").stdout
    assert "saves 0.050 ms (25.0%) over a" in printed
    assert "No total for a: wrong on 2x16x8 bf16" in printed
    assert "saves 0.090 ms (45.0%) over a" in gemmbench.write_report(tmp_path).read_text()


def test_totals_count_the_hosts_launches_and_are_plotted(tmp_path):
    suite = parse_suite(SUITE).filtered(["m=1"])
    costs = {8: {"a": (10, 2), "b": (5, 40)}, 16: {"a": (100, 3), "b": (200, 50)}}
    results = {
        case.problem: {
            name: Outcome(samples_us=[us] * 7, launch_us=launch)
            for name, (us, launch) in costs[case.problem.n].items()
        }
        for case in suite.cases
    }
    run = store_run(tmp_path, results, suite=suite.to_dict())
    (step,) = gemmbench.totals(run)
    assert [step.launch_us(name) for name in ("a", "b", None)] == [23, 450, 403]
    table, lines = step_table(step)
    assert table.rows[-1] == ["host's launches", "", "0.023", "0.450", "0.403"]
    assert lines[-1].startswith("Without a CUDA graph, the host's launches would take longer")
    gemms, launches = next(pictures(run)).charts
    assert [bar.value for bar in gemms.groups[0].bars] == [0.2, 0.25, 0.15]
    assert [bar.value for bar in launches.groups[0].bars] == [0.023, 0.45, 0.403]


def test_totals_have_the_flags_of_the_rows_behind_them(tmp_path):
    suite = parse_suite(SUITE).filtered(["m=1"])
    rows = {
        8: {"a": (10, ["shared"]), "b": (5, []), "c": (20, [])},
        16: {"a": (100, ["noisy"]), "b": (200, ["busy"]), "c": (300, [])},
    }
    results = {
        case.problem: {
            name: Outcome(samples_us=[us] * 7, flags=flags)
            for name, (us, flags) in rows[case.problem.n].items()
        }
        for case in suite.cases
    }
    run = store_run(tmp_path, results, suite=suite.to_dict())
    assert step_table(*gemmbench.totals(run))[1][-1] == "Flagged rows: a (noisy, shared); b (busy)."
    gemms = next(pictures(run)).charts[0]
    labels = [bar.text for bar in gemms.groups[0].bars]
    assert labels == ["0.200 (noisy shared)", "0.250 (busy)", "0.500", "0.150 (noisy)"]


def test_a_filtered_run_gives_no_partial_total(tmp_path):
    (step,) = gemmbench.totals(stored(tmp_path, parse_suite(SUITE).filtered(["m=1", "n=8"])))
    assert (step.totals_us, step.best_us, step.missing["a"]) == (
        {},
        None,
        "1 of 2 layers are not in this run",
    )


def test_a_run_of_one_layer_prints_no_table_for_each_step(tmp_path):
    steps = gemmbench.totals(stored(tmp_path, parse_suite(SUITE).filtered("n=8")))
    assert len(steps) > 1
    assert [type(block) for block in totals(steps)] == [Paragraph]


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
