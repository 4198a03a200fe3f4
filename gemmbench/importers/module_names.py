"""Match a checkpoint's lists of modules against the weights that transformers builds."""

import fnmatch
import re
from collections.abc import Iterable, Iterator

from gemmbench.core.errors import InputError
from gemmbench.importers.weights import FUSED_AS, Weight

# Checkpoints and transformers name the same modules differently.
_RESPELLINGS = [
    (re.compile(pattern), name)
    for pattern, name in (
        (r"^((model|language_model|backbone)\.)+|\.weight$", ""),
        (r"\b(block_sparse_moe|feed_forward|ffn|moe)\b", "mlp"),
        (r"\battn\b", "self_attn"),
        (r"^head$", "lm_head"),
        (r"\bindexers_proj\b", "indexer.weights_proj"),
        (r"\bindex_([qk]_proj)", r"indexer.\1"),
        (r"\bexperts\.(\d+|\*)(?=\.|$)", "experts"),
        (r"\b(gate_proj|gate_up_proj|w1|w3)\b", "up_proj"),  # fused layers share their format
        (r"\bw2\b", "down_proj"),
    )
]


class Names:
    """A list of modules: names or their parts, wildcards, and `re:` expressions."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._exact, self._wild, self._expressions = set[str](), {}, {}
        for pattern in patterns:
            if pattern.startswith("re:"):
                try:
                    self._expressions[pattern] = re.compile(pattern[3:])
                except re.error as error:
                    raise InputError(f"cannot read the pattern {pattern!r}: {error}") from None
            elif "*" in (name := _respelt(pattern)):
                self._wild[name] = re.compile(f"{fnmatch.translate(name)}|{fnmatch.translate(name + '.*')}")
            else:
                self._exact.add(name)
        self.unused = {*self._exact, *self._wild, *self._expressions}

    def has(self, weight: Weight) -> bool:
        found = set[str]()
        for path in _paths(weight):
            name = _respelt(path)
            parts = name.split(".")
            runs = {".".join(parts[start:end]) for end in range(len(parts) + 1) for start in range(end)}
            matches = self._exact & runs
            matches |= {key for key, wild in self._wild.items() if wild.match(name)}
            matches |= {
                key
                for key, regex in self._expressions.items()
                if any(map(regex.match, _full_names(path, weight, key)))
            }
            # A fused layer counts only where it is spelt out, or `.*v_proj` would take all of qkv_proj.
            fused = path.rpartition(".")[2].removesuffix("_proj")
            found |= {key for key in matches if path == weight.path or fused in key}
        self.unused -= found
        return bool(found)


def _paths(weight: Weight) -> Iterator[str]:
    yield weight.path
    if fused := FUSED_AS.get(weight.name):
        yield f"{weight.parent}.{fused}"


def _respelt(name: str) -> str:
    for pattern, spelling in _RESPELLINGS:
        name = pattern.sub(spelling, name)
    return name


def _full_names(path: str, weight: Weight, pattern: str) -> Iterator[str]:
    """What a regular expression, which cannot be respelt, may expect."""
    tail = path.removeprefix("model.")
    tails = [tail, tail.replace(".mlp.", ".block_sparse_moe.")]
    if weight.experts:
        # A pattern for layer 0 must not match expert 0 of every layer.
        experts = ".experts.0." if re.search(r"expert|\\d|0-9", pattern) else ".experts."
        tails += [name.replace(".experts.", experts).replace("gate_up", "up") for name in tails]
    for prefix in ("", "model.", "model.language_model.", "language_model.model.", "backbone."):
        yield from (prefix + name for name in tails)
