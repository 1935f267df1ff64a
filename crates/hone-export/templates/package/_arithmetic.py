"""The functions that sizes are worked out with."""


def cdiv(a: int, b: int) -> int:
    return (a + b - 1) // b


def round_up(a: int, b: int) -> int:
    return cdiv(a, b) * b


def next_pow2(a: int) -> int:
    return 1 << max(int(a) - 1, 0).bit_length()


def sqrt(a: float) -> float:
    return float(a**0.5)
