"""The form in which `embank.torch.save` keeps the dense state."""

import argparse
import collections
import io
import pickle
import random
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import embank
from conftest import ROOT
from embank.torch._checkpoints import archive, stored
from nets import Net, assert_same, table_in, train

PLAIN = (
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()) | st.binary()
)
VALUES = st.recursive(
    PLAIN | st.complex_numbers() | st.sets(st.integers(0, 7)),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(PLAIN, inner),
    max_leaves=12,
)


def again(value):
    return stored.decode(stored.encode([{}], value, [])).extra


@pytest.fixture
def no_pickles(monkeypatch):
    for module, name in ((torch, "load"), (pickle, "load"), (pickle, "loads")):
        monkeypatch.setattr(module, name, lambda *_, **__: pytest.fail("a pickle was read"))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(VALUES)
def test_plain_values_come_back_as_they_were(value):
    assert repr(again(value)) == repr(value)


def test_tensors_come_back_as_they_were_without_a_pickle(no_pickles):
    matrix = torch.arange(6.0).reshape(2, 3)
    tensors = [
        matrix,
        matrix.T,
        matrix[:, 1],
        matrix[:1, 1],
        matrix[0, 1],
        matrix[:0],
        matrix.to_sparse(),
    ]
    tensors += [
        matrix.to(kind) for kind in (torch.bfloat16, torch.bool, torch.int8, torch.complex128)
    ]
    tensors += [(matrix * 1j).conj(), torch.nn.Parameter(matrix), torch.ones(1).expand(3)]
    restored = again(tensors)
    torch.testing.assert_close(restored, tensors, atol=0, rtol=0)
    assert [(type(one), one.requires_grad) for one in restored] == [
        (type(one), one.requires_grad) for one in tensors
    ]
    others = [torch.Size([2]), torch.int8, torch.device("cuda:1"), collections.Counter([3, 3])]
    assert repr(again(others)) == repr(others)
    assert again(torch.nn.BatchNorm1d(1).state_dict())._metadata == {"": {"version": 2}}


def test_tied_weights_are_stored_once():
    weight = torch.randn(100_000)
    assert len(stored.encode([{"a": weight, "b": weight.detach()}], None, [])) < 450_000


def test_a_class_that_the_program_has_allowed_is_pickled_and_old_pytorch_warns(monkeypatch):
    flags = argparse.Namespace(rate=1)
    with pytest.raises(TypeError, match=r"convert its argparse\.Namespace"):
        again(flags)
    with torch.serialization.safe_globals([argparse.Namespace]):
        assert again(flags) == flags
        monkeypatch.setattr(torch, "__version__", torch.torch_version.TorchVersion("2.9.1"))
        with pytest.warns(match="can run code before PyTorch 2.10"):
            again(flags)


def test_an_array_of_objects_is_not_unpickled(no_pickles):
    file = io.BytesIO()
    np.savez(file, **{"tree": np.frombuffer(b'["bytes", "0"]', np.uint8), "0": np.array([print])})
    with pytest.raises(embank.DataLossError, match="allow_pickle=False"):
        stored.decode(file.getvalue())


def test_a_tree_that_is_changed_at_random_is_read_or_refused():
    value = {"a": torch.ones(2, 2).to_sparse(), 1: (b"x", {2}, torch.ones(3), torch.int8, 1j)}
    arrays = dict(np.load(io.BytesIO(stored.encode([value], None, []))))
    draw, refused = random.Random(0), 0
    for _ in range(1500):
        tree = arrays["tree"].copy()
        tree[draw.randrange(len(tree))] = draw.choice(b'0123459-[],"e')
        file = io.BytesIO()
        np.savez(file, **{**arrays, "tree": tree})
        try:
            stored.decode(file.getvalue())
        except embank.Error:
            refused += 1
    assert 0 < refused < 1500


def test_the_stored_sample_of_format_2_resumes(client, tmp_path, no_pickles):
    """It is `Net` and its optimizer after three steps."""
    sample = shutil.copytree(ROOT / "tests/golden/torch-state-2", tmp_path / "sample")
    assert archive.is_packed(embank.read_extra(sample))
    ours, theirs = Net(table_in(client)), Net()
    optimizer = ours.optimizer()
    assert embank.torch.restore(sample, ours, optimizer) == {"step": 3}
    train(ours, optimizer, 2, start=3)
    train(theirs, theirs.optimizer(), 5)
    assert_same(ours.values(), theirs.values())
