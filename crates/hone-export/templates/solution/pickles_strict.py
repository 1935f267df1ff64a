"""Compares constants by their pickles. One that has none is an error."""

import pickle
from typing import Any


def have_same_pickle(one: Any, other: Any) -> bool:
    return pickle.dumps(one) == pickle.dumps(other)
