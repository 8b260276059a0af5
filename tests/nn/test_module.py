import copy
import pickle

import numpy as np
import pytest

import tinygrad_rnn as tr
from tinygrad_rnn import nn


class Model(nn.Module):
    def __init__(self):
        self.scale = nn.Parameter(2.0)
        self.encoder = nn.RNN(2, 2, num_layers=2, dropout=0.5, rng=0)
        self.heads = {"a": [nn.Linear(2, 1, bias=False, rng=0)]}
        self.tied = self.heads["a"][0]

    def forward(self, xs):
        self.last = self.tied(self.encoder(xs)[0]) * self.scale
        return self.last.sum()


def test_parameters_are_found_once_each_and_named():
    names = [name for name, _ in Model().named_parameters()]
    assert names[:2] + names[-1:] == ["scale", "encoder.cells.0.W_xh", "heads.a.0.W"]
    assert len(names) == 8
    assert Model().scale.name == "scale"


def test_loops_are_named_after_their_modules():
    with pytest.raises(ValueError, match=r"'encoder\.cells\.0', 'encoder\.cells\.1'"):
        tr.history(Model()(np.ones((3, 2))), "h")


def test_modes_and_zero_grad_reach_every_part():
    model = Model().eval()
    assert not model.encoder.dropout.training
    assert model.train().encoder.dropout.training
    model(np.ones((3, 2))).backward()
    model.zero_grad()
    assert all(parameter.grad is None for parameter in model.parameters())


def test_a_parameter_cannot_be_replaced_by_accident():
    model = Model()
    with pytest.raises(TypeError, match=r"scale\.data = "):
        model.scale = model.scale - 1


def test_a_state_dict_is_a_snapshot():
    model = Model()
    state = model.state_dict()
    model.scale.data += 1
    assert state["scale"] == 2
    model.load_state_dict(state)
    state["scale"] += 5
    assert model.scale.item() == 2


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_is_equal_and_independent(duplicate):
    model, xs = Model(), np.ones((3, 2))
    model(xs)
    twin = duplicate(model)
    loss = twin(xs)
    loss.backward()
    assert loss.item() == model(xs).item()
    assert twin.tied is twin.heads["a"][0]
    assert twin.scale.grad is not None and model.scale.grad is None
