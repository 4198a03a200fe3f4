"""Give Qwen3-8B, with random weights, a run's winners, and time its decode step in a CUDA graph.

python tools/apply_check.py Qwen/Qwen3-8B
"""

import sys
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, StaticCache
from triton.testing import do_bench

import gemmbench

PROMPT_TOKENS = 128


@torch.no_grad()
def decode_step(model: Any, tokens: torch.Tensor) -> tuple[torch.Tensor, float]:
    """The last token's logits, and the microseconds that they take once the others are in the KV cache."""
    cache: Any = StaticCache(config=model.config, max_cache_len=tokens.shape[1])
    model(tokens[:, :-1], past_key_values=cache)

    def step() -> torch.Tensor:
        logits = model(tokens[:, -1:], past_key_values=cache).logits
        torch._foreach_sub_(
            [layer.cumulative_length for layer in cache.layers], 1
        )  # so that it can be repeated
        return logits

    step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        logits = step()
    milliseconds = do_bench(graph.replay, rep=500, return_mode="median")
    return logits.float(), 1000 * milliseconds


torch.manual_seed(0)
with torch.device("cuda"):
    model = AutoModelForCausalLM.from_config(
        AutoConfig.from_pretrained(sys.argv[1]), dtype=torch.bfloat16
    ).eval()
    tokens = torch.randint(model.config.vocab_size, (1, PROMPT_TOKENS + 1))

shapes = sorted({layer.weight.shape for layer in model.modules() if isinstance(layer, torch.nn.Linear)})
rows = gemmbench.run([gemmbench.Problem(1, n, k, "bf16") for n, k in shapes], plots=False)
before, before_us = decode_step(model, tokens)
with gemmbench.apply(model, rows.attrs["path"]) as applied:
    after, after_us = decode_step(model, tokens)
    print(applied)
    print(f"{torch.cuda.get_device_name()}: {before_us:.0f} us a step before, {after_us:.0f} after")
    print(f"saved {before_us - after_us:.0f} us; the run predicted {applied.saving_us(1):.0f}", flush=True)

exact = model.float()(tokens, logits_to_keep=1).logits.detach()
for name, logits in (("before", before), ("after", after)):
    print(f"the logits' distance from the fp32 model's, {name}: {(logits - exact).norm() / exact.norm():.2%}")
