import contextlib
import itertools
import json

import pytest
from hypothesis import given, strategies as st

from gemmbench import Case, Groups, InputError, Problem, load_suite
from gemmbench.suite.load import parse_suite, shipped_suites


def problems(text):
    return [case.problem for case in parse_suite(text, "s.yaml").cases]


def test_decode_is_the_sixty_problems_it_should_be():
    weights = [(13312, 8896), (17792, 13312), (1920, 13312), (13312, 1664)]
    expected = itertools.product([1, 10, 20, 30, 40], weights, ["fp16", "bf16", "fp8_block"])
    found = [case.problem for case in load_suite("decode").cases]
    assert len(found) == 60
    assert set(found) == {Problem(m, n, k, dtype) for m, (n, k), dtype in expected}


@pytest.mark.parametrize("name", shipped_suites())
def test_shipped_suites_load_and_survive_run_json(name):
    suite = load_suite(name)
    assert suite.name == name
    assert all(Case.from_dict(json.loads(json.dumps(case.to_dict()))) == case for case in suite.cases)


def test_a_shape_overrides_the_top_and_lists_expand():
    assert problems(
        """
        dtypes: [fp16, bf16]
        shapes:
          - {label: qkv, m: [1, 10], n: 1920, k: 13312, dtypes: int8, layouts: [tn]}
          - [8, 16, 32]
          - {m: 512, n: 1024, k: 768, dtypes: [fp16], sparsity: 2:4}
          - {n: 8, k: 8, dtype: bf16, groups: [3, 0, 130]}
          - {m: 9, n: 8, k: 8, dtype: bf16, groups: {count: 2, kind: masked}}
        """
    ) == [
        Problem(1, 1920, 13312, "int8", layout="tn"),
        Problem(10, 1920, 13312, "int8", layout="tn"),
        Problem(8, 16, 32, "fp16"),
        Problem(8, 16, 32, "bf16"),
        Problem(512, 1024, 768, "fp16", sparsity="2:4"),
        Problem(133, 8, 8, groups=Groups((3, 0, 130))),
        Problem(9, 8, 8, groups=Groups((5, 4), "masked")),
    ]


def test_an_empty_out_dtype_is_the_dtypes_own():
    assert problems("out_dtype: fp32\nshapes: [{m: 1, n: 1, k: 1, out_dtype: null}]") == [Problem(1, 1, 1)]


def test_pinned_configs_sweep_and_keep_their_case():
    text = "configs: {mine: [{BLOCK: [16, 32], tma: true}, {mode: fast}]}\nshapes: [1x2x3]"
    (case,) = parse_suite(text).cases
    assert case.configs == {
        "mine": [{"BLOCK": 16, "tma": True}, {"BLOCK": 32, "tma": True}, {"mode": "fast"}]
    }


def test_a_repeated_problem_adds_to_its_count():
    (case,) = parse_suite("shapes: [{m: 1, n: 2, k: 3, count: 36}, [1, 2, 3]]").cases
    assert case.count == 37


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_people_save_them(tmp_path, encoding):
    text = "DTypes: [Half, torch.bfloat16]\r\n\r\nShapes:\r\n"
    text += "  - {Label: gr\u00f6\u00dfe, M: '4', N: 1_024, K: 8}\r\n"
    (tmp_path / "mine.yaml").write_bytes(text.encode(encoding))
    assert load_suite(tmp_path / "mine.yaml").cases == tuple(
        Case(Problem(4, 1024, 8, dtype), "mine", "gr\u00f6\u00dfe") for dtype in ("fp16", "bf16")
    )


BOMB = "a0: &a0 [1, 1, 1, 1]\n" + "".join(f"a{i}: &a{i} [{f'*a{i - 1}, ' * 9}]\n" for i in range(1, 12))
HUNDRED = list(range(1, 101))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "s.yaml:1: .*expected a mapping"),
        ("name: x", "s.yaml:1: the key shapes is missing"),
        ("shapes: []", "s.yaml:1: shapes: is an empty list"),
        (
            "name: x\ndtypez: [fp16]\nshapes: [1x1x1]",
            r"s.yaml:2: unknown key 'dtypez' \(did you mean 'dtypes'",
        ),
        ("name: x\ndtype: fp17\nshapes: [1x1x1]", r"s.yaml:2: .*unknown dtype 'fp17'"),
        ("shapes:\n- m: 1\n  n: 2\n  M: 3", "s.yaml:4: duplicate key 'm', first given on line 2"),
        ("shapes:\n- [1, 1, 1]\n- m: 1\n  n: 0\n  k: 1", "s.yaml:4: n: must be a whole number from 1"),
        ("shapes:\n- [1, -1, 1]", "s.yaml:2: n: must be a whole number.*'-1'"),
        ("shapes:\n- [1, 1, 1.5]", "s.yaml:2: k: must be a whole number.*'1.5'"),
        ("shapes:\n- [1, 1, 4.000]", "s.yaml:2: k: .*plain digits"),
        ("shapes:\n- [1, 1, 010]", "s.yaml:2: k: .*plain digits"),
        ("shapes:\n- [1, 1]", "s.yaml:2: .*three sizes"),
        ("shapes:\n- {n: 1, k: 1}", "s.yaml:2: the key m is missing"),
        ("shapes:\n- {m: 1, n: 1, k: 8, sparsity: '2:4'}", "s.yaml:2: 2:4 sparsity needs k"),
        ("shapes:\n\t- [1, 1, 1]", "s.yaml:2: not valid YAML.*tabs"),
        ("shapes: [1x1x1]\n---\nshapes: [2x2x2]", "s.yaml:3: a second YAML document"),
        ("shapes: !!python/object/apply:os.getcwd []", "s.yaml:1: the tag .* is not allowed"),
        ("shapes: &loop [*loop]", "s.yaml:1: .*no finished &loop"),
        ("format_version: 2\nnovelty: 1", "s.yaml:1: suite format 2 needs a newer gemmbench"),
        ('shapes: [{label: "a\\e[2J", m: 1, n: 1, k: 1}]', "s.yaml:1: label: must be one line"),
        ("shapes: " + "[" * 500 + "]" * 500, "nested deeper than the limit"),
        ("shapes: [" + "1x1x1," * 15_001 + "]", "limit of 15,000 entries"),
        (BOMB, "aliases expanded"),
        (f"shapes: [{{m: {HUNDRED}, n: {HUNDRED}, k: {HUNDRED}}}]", "limit of 100,000 problems"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_input_names_the_line_and_the_cause(text, message):
    with pytest.raises(InputError, match=message):
        problems(text)


def test_filters():
    def count(*terms):
        return len(load_suite("decode").filtered(terms).cases)

    assert (count("dtype=bf16"), count("m=1,10", "dtype!=fp8*"), count("QKV"), count("40x1920")) == (
        20,
        16,
        15,
        3,
    )
    with pytest.raises(InputError, match="no problem of decode matches"):
        count("m=2")
    with pytest.raises(InputError, match="there is no column 'size'"):
        count("size=2")


@pytest.mark.parametrize(
    ("term", "same"),
    [
        ("dtype=half,bf16", "dtype=fp16,bf16"),
        ("dtypes!=torch.bfloat16", "dtype!=bf16"),
        ("dtype=FP8-*", "dtype=fp8_*"),
        ("half", "dtype=fp16"),
        ("out-dtype=float32", "out_dtype=fp32"),
        ("sparsity=none", "sparsity=dense"),
        ("accumulate=yes", "accumulate=true"),
        ("n=1_024.0", "n=1024"),
        ("groups=masked:1+1", "groups=masked:2*1"),
    ],
)
def test_a_filter_takes_every_spelling_that_a_suite_does(term, same):
    suite = parse_suite(
        """
        shapes:
          - {m: 1, n: 1024, k: 16, dtypes: [fp16, bf16, fp8_row], sparsity: none}
          - {m: 1, n: 8, k: 16, out_dtype: fp32, accumulate: true, sparsity: 2:4}
          - {n: 8, k: 8, groups: "masked:2*1"}
        """
    )
    assert suite.filtered(term) == suite.filtered(same) != suite


axis = st.lists(st.integers(1, 2**31 - 1), min_size=1, max_size=3, unique=True)


@given(axis, axis, axis)
def test_lists_expand_to_exactly_their_product(ms, ns, ks):
    found = problems(json.dumps({"shapes": [{"m": ms, "n": ns, "k": ks}]}))
    assert sorted((p.m, p.n, p.k) for p in found) == sorted(itertools.product(ms, ns, ks))


keys = st.sampled_from(
    ["m", "n", "k", "dtypes", "groups", "rows", "count", "configs", "label", "batch", "<<"]
)
leaves = st.one_of(
    st.none(), st.booleans(), st.integers(-1, 40), st.floats(), st.text(max_size=5), st.just("masked:2*3")
)
trees = st.recursive(
    leaves, lambda tree: st.lists(tree, max_size=3) | st.dictionaries(keys, tree, max_size=3)
)


@given(st.dictionaries(keys, trees, max_size=2), st.text(max_size=30))
def test_anything_gives_a_suite_or_an_input_error(shape, noise):
    for text in (json.dumps({"shapes": [{"m": 6, "n": 1, "k": 1, **shape}]}), noise):
        with contextlib.suppress(InputError):
            assert problems(text)


def test_an_endless_sweep_is_refused_before_it_is_expanded():
    with pytest.raises(InputError, match="--config expands to 60,000,000 rows"):
        load_suite("decode").pinned({"torch": dict.fromkeys("abc", HUNDRED)})


@pytest.mark.parametrize(
    ("term", "sizes"),
    [
        ("m>10", [16, 128]),
        ("m >= 10", [10, 16, 128]),
        ("m<10", [1]),
        ("m<=10", [1, 10]),
        ("m=1, 10", [1, 10]),
    ],
)
def test_a_filter_compares_numbers(term, sizes):
    suite = load_suite([Problem(m, 8, 8) for m in (1, 10, 16, 128)])
    assert [case.problem.m for case in suite.filtered(term).cases] == sizes


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("m>ten", "m takes a number, not 'ten'"),
        ("m!=1 10", "m takes a number, not '1 10'"),
        ("dtype>8", "dtype is not a number"),
        ("dtype!=fp8 m=1", "m needs a term of its own"),
        ("rows>1", "there is no column 'rows'"),
    ],
)
def test_a_bad_filter_term_is_named(term, message):
    with pytest.raises(InputError, match=f"cannot filter by '{term}': {message}"):
        load_suite("smoke").filtered(["nothing has this", term])
