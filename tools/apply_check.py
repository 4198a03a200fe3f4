"""Give Qwen3-8B, with random weights, a run's winners, and time its decode step in a CUDA graph.

python tools/apply_check.py Qwen/Qwen3-8B
"""

import statistics
import sys
from dataclasses import dataclass
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, StaticCache
from triton.testing import do_bench

import gemmbench

PROMPT_TOKENS, BATCHES = 128, (1, 16)
CAPTURES = 15
"""Two graphs of the same step can differ by 1%, which is over a tenth of the saving."""


@dataclass
class Step:
    """The graph that gives the last tokens' logits once the others are in the KV cache."""

    graph: torch.cuda.CUDAGraph
    logits: torch.Tensor
    cache: StaticCache

    def microseconds(self) -> float:
        return 1000 * do_bench(self.graph.replay, rep=100, return_mode="median")


def decode_step(model: Any, tokens: torch.Tensor) -> Step:
    cache: Any = StaticCache(config=model.config, max_cache_len=tokens.shape[1])
    model(tokens[:, :-1], past_key_values=cache, logits_to_keep=1)

    def step() -> torch.Tensor:
        logits = model(tokens[:, -1:], past_key_values=cache).logits
        lengths = [layer.cumulative_length for layer in cache.layers]
        torch._foreach_sub_(lengths, 1)  # so that it can be repeated
        return logits

    step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        logits = step()
    return Step(graph, logits, cache)


@torch.no_grad()
def main(name: str) -> None:
    torch.manual_seed(0)
    with torch.device("cuda"):
        model = AutoModelForCausalLM.from_config(
            AutoConfig.from_pretrained(name), dtype=torch.bfloat16
        ).eval()
        tokens = torch.randint(model.config.vocab_size, (max(BATCHES), PROMPT_TOKENS + 1))
    shapes = sorted({layer.weight.shape for layer in model.modules() if isinstance(layer, torch.nn.Linear)})
    run = gemmbench.run([gemmbench.Problem(m, n, k, "bf16") for m in BATCHES for n, k in shapes], plots=False)

    def captures() -> dict[int, list[Step]]:
        return {m: [decode_step(model, tokens[:m]) for _ in range(CAPTURES)] for m in BATCHES}

    before = captures()
    with gemmbench.apply(model, run) as applied:
        after = captures()
        print(applied, torch.cuda.get_device_name(), sep="\n")
        for m in BATCHES:
            pairs = [(a.microseconds(), b.microseconds()) for a, b in zip(before[m], after[m], strict=True)]
            old, new = map(statistics.median, zip(*pairs, strict=True))
            low, _, high = statistics.quantiles(a - b for a, b in pairs)
            saving = f"saved {old - new:.0f} (quartiles {low:.0f} to {high:.0f})"
            print(f"{m} tokens: {old:.0f} us a step before, {new:.0f} after; {saving}", end=", ")
            print(f"predicted {applied.saving_us(m):.0f}", flush=True)

    logits = {"before": before[1][0].logits.float(), "after": after[1][0].logits.float()}
    exact = model.float()(tokens[:1], logits_to_keep=1).logits
    for when, values in logits.items():
        distance = (values - exact).norm() / exact.norm()
        print(f"the logits' distance from the fp32 model's, {when}: {distance:.2%}")


if __name__ == "__main__":
    main(sys.argv[1])
