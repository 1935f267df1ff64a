"""Classifies batches of random images with timm's ConvNeXt, which has random weights."""

import options
import timm
import torch


@torch.no_grad()
def main() -> None:
    given = options.parse(__doc__, steps=40)
    name = "convnext_atto" if given.small else "convnext_tiny"
    shape = (2, 3, 96, 96) if given.small else (64, 3, 224, 224)
    torch.manual_seed(0)
    # By default a new block's output is scaled by 1e-6, which would hide a wrong kernel.
    model = timm.create_model(name, ls_init_value=0.5).eval()
    model.to(options.DEVICE, options.DTYPE, memory_format=torch.channels_last)
    images = torch.randn(shape, device=options.DEVICE, dtype=options.DTYPE)
    images = images.contiguous(memory_format=torch.channels_last)
    classify = options.compiled(model, given.mode)

    for _ in range(given.steps):
        classes = classify(images).argmax(-1)
    print(classes.tolist())


if __name__ == "__main__":
    main()
