"""Gives a recorded call another mask.

No guard reads a mask's values. So a kernel that met only the recorded ones could take every mask to
be causal, or leave out the end of a KV cache, and would be wrong on a padded batch or a longer text.
"""

import torch

from .structure import MAX_MASK_VALUE, computable, distinct_part


def with_other_masks(tensors: dict[str, torch.Tensor], made: dict[str, str]) -> dict[str, str]:
    """Python for each tensor's values, where `made` has that for the recorded ones.

    It is empty if there is no mask, or if a mask may be hiding values that are not finite.
    """
    values = {name: computable(distinct_part(tensor)) for name, tensor in tensors.items()}
    masks = [name for name in tensors if is_mask_argument(name, tensors[name].dtype, values[name])]
    floats = [name for name in tensors if name not in masks and values[name].is_floating_point()]
    if not masks or not all(values[name].isfinite().all() for name in floats):
        return {}
    changed = dict(made)
    for name in masks:
        is_constant = values[name].min() == values[name].max()
        changed[name] = f"{'partly_flipped' if is_constant else 'remasked'}({made[name]})"
    for name in floats:
        if values[name].ndim > 1 and not values[name].any(-1).all():
            changed[name] = f"refilled({made[name]})"
    return changed


def is_mask_argument(name: str, dtype: torch.dtype, values: torch.Tensor) -> bool:
    if values.numel() < 2:
        return False
    if dtype == torch.bool:
        return True
    low = values.min()
    high = values.max()
    if not ((values == low) | (values == high)).all():
        return False
    # A tensor of ones and zeros may as well hold indices or signs, so its name decides.
    is_named = "mask" in name.lower()
    if low == high:
        return is_named and bool(high == 1)
    return is_named or (values.is_floating_point() and bool(low <= MAX_MASK_VALUE))


def mask_counts(tensors: dict[str, torch.Tensor]) -> list[str]:
    """For a name. A kernel's author needs to know how much of the work can be skipped."""
    masks = {name: it for name, it in tensors.items() if it.dtype == torch.bool and it.numel() > 1}
    return [f"({name}: {int(mask.sum())} of {mask.numel()} true)" for name, mask in masks.items()]
