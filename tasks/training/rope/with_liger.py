from liger_kernel.ops import LigerRopeFunction
from torch import Tensor


def rope(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    # Liger takes views of [batch, heads, tokens, 128]. Its last argument says to rotate all 128.
    q, k = q.unsqueeze(0).transpose(1, 2), k.unsqueeze(0).transpose(1, 2)
    q, k = LigerRopeFunction.apply(q, k, cos, sin, None, 1, q.shape[-1])
    return q.transpose(1, 2).squeeze(0), k.transpose(1, 2).squeeze(0)
