"""The forms in which IDs and rows may come."""

import tracemalloc

import ml_dtypes
import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = array.__dlpack_device__


GRID = np.arange(24).reshape(2, 3, 4)
IDS = {
    **{code: GRID.astype(code) for code in ["i1", "u1", "i2", "u2", "i4", "u4", "u8", ">i8"]},
    "transposed": GRID.T,
    "backwards": GRID[:, ::-1, ::2],
    "broadcast": np.broadcast_to(np.int64(7), (3, 2)),
    "unaligned": np.frombuffer(b"\0" + GRID.tobytes(), np.int64, offset=1),
    "scalar": np.int16(9),
    "0-d": np.array(9),
    "nested lists": GRID.tolist(),
    "objects": GRID.astype(object),
    "mixed": [np.uint64(3), np.int64(4)],
    "range": range(5, 9),
    "empty": [],
    "empty 2-d": np.zeros((3, 0), int),
    "torch": torch.tensor(GRID).int(),
    "strided torch": torch.tensor(GRID)[:, 1, ::2],
}


@pytest.mark.parametrize("form", IDS)
def test_ids_of_any_integer_type_shape_and_stride(table, form):
    expected = np.array(IDS[form].tolist() if "torch" in form else IDS[form], dtype=np.float32)
    rows = table.lookup(IDS[form])
    assert rows.dtype == np.float32
    assert_array_equal(rows, np.stack([expected] * 4, -1), strict=True)


@pytest.mark.parametrize(
    "ids", [1.0, [1, 2.0], np.ones(2), torch.ones(2), [True], np.ones(2, bool), ["1"], None]
)
def test_ids_that_are_not_integers_are_refused(table, ids):
    with pytest.raises(TypeError, match='table "t": IDs must be integers') as raised:
        table.lookup(ids)
    assert isinstance(raised.value, ValueError)


@pytest.mark.parametrize(
    ("ids", "value"),
    [
        (np.array([1, 2**64 - 1], np.uint64), 2**64 - 1),
        ([1, 2**64 + 5], 2**64 + 5),
        ([-1, 2**63], 2**63),
        ([1, -(2**63) - 1], -(2**63) - 1),
        (np.array([1, -1], np.int8), -1),
    ],
)
def test_an_id_out_of_range_is_named_as_it_was_given(table, ids, value):
    with pytest.raises(IndexError, match=rf"ID {value} at position 1 is out of range \[0, 100\)"):
        table.lookup(ids)


VALUES = np.arange(8).reshape(2, 4) / 4


@pytest.mark.parametrize(
    "gradients",
    [
        *(VALUES.astype(kind) for kind in ["f2", "f4", "f8", ">f4", "g", ml_dtypes.bfloat16]),
        *(
            torch.tensor(VALUES).to(kind)
            for kind in [torch.bfloat16, torch.half, torch.float8_e5m2]
        ),
        torch.tensor(VALUES, requires_grad=True),
        np.asfortranarray(VALUES, np.float32),
        OnlyDLPack(VALUES),
        VALUES.tolist(),
    ],
)
def test_gradients_of_any_float_type(table, gradients):
    table.update([10, 20], gradients)
    assert_array_equal(table[[10, 20]], [[10], [20]] - VALUES)


@pytest.mark.parametrize(
    ("gradients", "message"),
    [
        (np.ones((4, 2)), r"of shape \(2, 4\), but got \(4, 2\)"),
        (np.ones(4), r"but got \(4,\)"),
        (np.ones((2, 4), complex), "must be floats, not complex128"),
        ([[1] * 4, [1] * 3], "cannot read the gradients"),
        (np.ma.masked_equal(VALUES, 0), "masked"),
        ([[1] * 4, [1, 1, 1, 1e300]], "inf at position 1, column 3"),
    ],
)
def test_bad_gradients_change_nothing(table, gradients, message):
    with pytest.raises(ValueError, match=message):
        table.update([10, 20], gradients)
    assert table[10][0] == 10 and table.step == 0


@pytest.mark.parametrize("wrap", [np.asarray, torch.from_numpy, OnlyDLPack])
def test_arrays_and_dlpack_tensors_are_not_copied(table, wrap):
    ids, gradients = np.full(200_000, 3), np.ones((200_000, 4), np.float32)
    out = np.empty_like(gradients)
    tracemalloc.start()
    table.update(wrap(ids), wrap(gradients))
    assert table.lookup(wrap(ids), out=out) is out
    _, without_copy = tracemalloc.get_traced_memory()
    table.lookup(wrap(ids[::2]), out=out[:100_000])
    _, with_copy = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert without_copy < 100_000 < with_copy
    assert (out == 3 - 200_000).all()


def test_out_must_be_usable_as_it_is(table):
    for out in (np.empty((2, 4)), np.empty((4, 2), np.float32).T, np.empty((3, 4), np.float32)):
        with pytest.raises(ValueError, match="out must be"):
            table.lookup([1, 2], out=out)


def spread(value, *shape):
    """A large array that takes no memory until it is copied."""
    return np.broadcast_to(value, shape)


TOO_MANY = "at most 2147483647 IDs"
HUGE = {
    "IDs": (lambda t: t.lookup(spread(np.int64(1), 2**31)), TOO_MANY),
    "unsigned IDs": (lambda t: t.delete(spread(np.uint64(1), 2**40)), TOO_MANY),
    "a tensor": (lambda t: t.prefetch(torch.tensor(1).expand(2**40)), TOO_MANY),
    "DLPack": (lambda t: t.lookup(OnlyDLPack(torch.tensor(1).expand(2**40))), TOO_MANY),
    "a list of arrays": (lambda t: t.lookup([spread(1, 2**30)] * 2**10), TOO_MANY),
    "a range": (lambda t: t.lookup(range(2**70)), TOO_MANY),
    "a slice": (lambda t: t.client.create_table("s", 2**40, 1, grow=True)[:], TOO_MANY),
    "offsets": (lambda t: t.lookup_bags([1], spread(0, 2**40), "sum"), TOO_MANY),
    "empty bags": (lambda t: t.lookup_bags(np.zeros((2**40, 0), int), None, "sum"), TOO_MANY),
    "gradients": (lambda t: t.update([1], spread(1.0, 2**40, 4)), r"of shape \(1, 4\)"),
    "halves": (lambda t: t.assign([1], torch.ones(4).half().expand(2**40, 4)), "of shape"),
    "weights": (
        lambda t: t.lookup_bags([1], [0], "sum", per_sample_weights=spread(1.0, 2**40)),
        "of shape",
    ),
    "queries": (lambda t: t.nearest(spread(1.0, 2**40, 4), 1), "fewer queries"),
    "a wide query": (lambda t: t.nearest(torch.ones(1).half().expand(2**40), 1), "of shape"),
}


@pytest.mark.parametrize("form", HUGE)
def test_what_is_too_large_is_refused_before_it_is_copied(table, form):
    call, message = HUGE[form]
    tracemalloc.start()
    with pytest.raises(ValueError, match=message):
        call(table)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1_000_000
