from .ops.scaling import scaled


def doubled(x):
    return scaled(x)
