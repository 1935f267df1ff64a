"""A `hone_call` that ends with its workspace, for a plain `<<<grid, block>>>` launch."""

LAST_FIELDS = ()


def last_values() -> tuple[()]:
    return ()
