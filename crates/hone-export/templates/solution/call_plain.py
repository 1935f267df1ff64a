"""A `hone_call` that ends with its workspace. The kernel is launched as `<<<grid, block>>>` launches."""

LAST_FIELDS = ()


def last_values() -> tuple[()]:
    return ()
