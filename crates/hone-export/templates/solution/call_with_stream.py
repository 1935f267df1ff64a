"""The end of a `hone_call`: the stream to launch on."""

import ctypes

import torch

from ._cases import DEVICE

LAST_FIELDS = (("stream", ctypes.c_void_p),)


def last_values() -> tuple[int | None]:
    return (torch.cuda.current_stream().cuda_stream if DEVICE == "cuda" else None,)
