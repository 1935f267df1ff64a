import enum

from ..helpers import doubled


class Side(enum.Enum):
    LOW = -1
    HIGH = 1


def stats(x, total, eps, k, negate, side, gain=1.0):
    total += x
    y = (doubled(x) + eps + k) * (-gain if negate else gain) * (1 if side is Side.LOW else 3)
    return {"low": y.amin(-1), "high": y.amax(-1), "rows": len(x)}
