"""Giving the reference's weights to a module that holds them in another way."""

from typing import Any

import pytest
import torch
from hone_host.shared.modules import instantiate
from hone_host.shared.tensors import state_of
from hone_host.shared.weights import Weights, initial_weights, load_weights
from torch import nn


class Reference(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.q = nn.Parameter(torch.randn(4, 4))
        self.k = nn.Parameter(torch.randn(4, 4))


class Renamed(nn.Module):
    """It registers its weights in the other order, so only their values can pair them."""

    def __init__(self) -> None:
        super().__init__()
        query = torch.randn(4, 4)
        self.key = nn.Parameter(torch.randn(4, 4))
        self.query = nn.Parameter(query)


class Packed(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.qk = nn.Parameter(torch.cat([torch.randn(4, 4), torch.randn(4, 4)]))


class WithScale(Reference):
    def __init__(self) -> None:
        super().__init__()
        self.scale = float(self.k.detach().max())


def build(kind: type) -> Any:
    return instantiate(kind, ((), {}), "cpu")


def weights_for(kind: type) -> Weights:
    initial = initial_weights(lambda: build(Reference), build(Reference))
    return Weights(lambda: build(kind), {"q": [4, 4], "k": [4, 4]}, initial)


def test_renamed_weights_are_paired_by_their_values() -> None:
    weights = weights_for(Renamed)
    held = weights.held_by(weights.module)
    assert held["q"] is weights.module.query and held["k"] is weights.module.key
    assert not weights.folded and not weights.unmatched


def test_packed_weights_follow_the_given_ones() -> None:
    weights = weights_for(Packed)
    assert weights.folded == {"q", "k"}
    given = {"q": torch.full((4, 4), 1.0), "k": torch.full((4, 4), 2.0)}
    assert torch.equal(weights.rebuilt(given).qk, torch.cat([given["q"], given["k"]]))


def test_a_number_derived_from_a_weight_follows_it_though_all_names_match() -> None:
    weights = weights_for(WithScale)
    assert weights.folded == {"k"}
    assert weights.rebuilt({"k": torch.full((4, 4), 7.0)}).scale == 7


def test_weights_without_a_counterpart_are_unmatched() -> None:
    assert weights_for(nn.Identity).unmatched == {"q", "k"}


def test_loading_pairs_by_name_and_then_in_order() -> None:
    module = build(Reference)
    load_weights(module, {"other": torch.zeros(4, 4), "q": torch.ones(4, 4)})
    assert module.q.all() and not module.k.any()
    with pytest.raises(ValueError, match="does not have all of the loaded weights: q"):
        load_weights(module, {"q": torch.ones(2)})


def test_a_weight_that_stays_in_fp32_is_never_rounded() -> None:
    settings = {"dtype": torch.bfloat16, "dtypes": {"k": torch.float32}}
    state = state_of(instantiate(Reference, ((), {}, settings), "cpu"))
    assert state["q"].dtype == torch.bfloat16
    assert torch.equal(state["k"], build(Reference).k)
