from mylib.ops.stats import Side

__all__ = ["Side"]
