"""Compares constants by their pickles. One that has none is like no other."""

import pickle
from typing import Any


def have_same_pickle(one: Any, other: Any) -> bool:
    try:
        return pickle.dumps(one) == pickle.dumps(other)
    except (pickle.PicklingError, AttributeError, TypeError):
        return False
