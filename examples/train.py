"""Trains a small Llama on random tokens."""

import options
import torch
from transformers import AutoModelForCausalLM, LlamaConfig


def configuration(small: bool) -> LlamaConfig:
    return LlamaConfig(
        vocab_size=4096 if small else 32000,
        hidden_size=128 if small else 768,
        intermediate_size=384 if small else 2048,
        num_hidden_layers=12,
        num_attention_heads=2 if small else 12,
        use_cache=False,
    )


def main() -> None:
    given = options.parse(__doc__, steps=20)
    config = configuration(given.small)
    shape = (2, 128) if given.small else (8, 1024)
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config).to(options.DEVICE, options.DTYPE).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4, fused=True)
    forward = options.compiled(model, given.mode)

    for _ in range(given.steps):
        tokens = torch.randint(config.vocab_size, shape, device=options.DEVICE)
        loss = forward(tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    print(f"{loss.item():.4f}")


if __name__ == "__main__":
    main()
