def scaled(x):
    """Its caller doubles."""
    return x
