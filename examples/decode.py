"""Decodes at batch 1 with a model of Llama 3.2 1B's shape, random weights and a static KV cache."""

import options
import torch
from transformers import AutoModelForCausalLM, LlamaConfig, StaticCache

PROMPT_TOKENS = 64
CACHE_TOKENS = 1024


def configuration(small: bool) -> LlamaConfig:
    return LlamaConfig(
        vocab_size=4096 if small else 128256,
        hidden_size=512 if small else 2048,
        intermediate_size=2048 if small else 8192,
        num_hidden_layers=2 if small else 16,
        num_attention_heads=8 if small else 32,
        num_key_value_heads=2 if small else 8,
        rms_norm_eps=1e-5,
        tie_word_embeddings=True,
    )


@torch.no_grad()
def main() -> None:
    given = options.parse(__doc__, steps=128)
    config = configuration(given.small)
    torch.manual_seed(0)
    torch.set_default_dtype(options.DTYPE)
    with torch.device(options.DEVICE):
        model = AutoModelForCausalLM.from_config(config).eval()
        prompt = torch.randint(config.vocab_size, (1, PROMPT_TOKENS))
    torch.set_default_dtype(torch.float32)
    cache = StaticCache(config, max_cache_len=CACHE_TOKENS)
    decode = options.compiled(model, given.mode)

    logits = model(prompt, past_key_values=cache, logits_to_keep=1).logits
    tokens = []
    for _ in range(given.steps):
        tokens.append(logits.argmax(-1))
        logits = decode(tokens[-1], past_key_values=cache).logits
    print(torch.cat(tokens, 1).tolist())


if __name__ == "__main__":
    main()
