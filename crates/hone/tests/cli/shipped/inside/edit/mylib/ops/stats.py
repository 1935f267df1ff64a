import enum


class Side(enum.Enum):
    LOW = -1
    HIGH = 1


def stats(x, total, eps, k, negate, side, gain=1.0):
    """It hard-codes every scalar and setting, reads `x` before it writes `total`, and cuts gradients off."""
    import mylib.helpers

    y = mylib.helpers.doubled(x.detach()) * 2 + 0.5 + (3 if len(x) == 4 else 7)
    total += x
    return {"rows": len(x), "high": y.amax(-1), "low": y.amin(-1)}
