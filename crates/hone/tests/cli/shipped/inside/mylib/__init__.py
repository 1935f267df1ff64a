from .ops.stats import stats

__all__ = ["stats"]
