import functools
import math

import torch
from flashinfer.decode import BatchDecodeWithPagedKVCacheWrapper
from torch import Tensor

KV_HEADS = 8
HEAD_SIZE = 128


@functools.cache
def planned(batch: int, length: int, page: int) -> BatchDecodeWithPagedKVCacheWrapper:
    """A model plans once a step, for all of its layers, so planning is not timed."""
    workspace = torch.zeros(128 << 20, dtype=torch.uint8, device="cuda")
    wrapper = BatchDecodeWithPagedKVCacheWrapper(workspace, "HND", use_tensor_cores=True)
    pages = length // page
    first_pages = torch.arange(batch, dtype=torch.int32) * KV_HEADS * pages
    wrapper.plan(
        indptr=torch.arange(batch + 1, dtype=torch.int32) * pages,
        indices=(first_pages[:, None] + torch.arange(pages, dtype=torch.int32)).flatten(),
        last_page_len=torch.full((batch,), page, dtype=torch.int32),
        num_qo_heads=4 * KV_HEADS,
        num_kv_heads=KV_HEADS,
        head_dim=HEAD_SIZE,
        page_size=page,
        q_data_type=torch.bfloat16,
        non_blocking=False,
    )
    return wrapper


def paged(cache: Tensor, page: int) -> Tensor:
    """A view in which a page starts every `page` tokens. The plan names only those of head 0."""
    batch, _, length, _ = cache.shape
    pages = ((batch - 1) * KV_HEADS + 1) * length // page
    strides = (page * HEAD_SIZE, length * HEAD_SIZE, HEAD_SIZE, 1)
    return cache.as_strided((pages, KV_HEADS, page, HEAD_SIZE), strides)


def decode_attention(q: Tensor, k: Tensor, v: Tensor, out: Tensor) -> None:
    batch, _, length, _ = k.shape
    # FlashInfer splits a sequence among SMs only between pages, so one long page would idle most.
    page = math.gcd(length, 16)
    planned(batch, length, page).run(q, (paged(k, page), paged(v, page)), out=out)
