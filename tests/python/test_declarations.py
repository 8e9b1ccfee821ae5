"""The dataclasses of initializers and optimizers agree with their declarations in C++."""

import dataclasses
from typing import get_args

import pytest

import embank
from embank import _native, _specs

KINDS = {"init": get_args(_specs.Initializer), "optimizer": get_args(_specs.Optimizer)}


def native_kinds(setting):
    """The names of the native classes that a native TableSpec takes as `setting`."""
    for name, kind in vars(_native).items():
        try:
            if isinstance(kind, type):
                setattr(_native.TableSpec(), setting, kind())
                yield name
        except TypeError:
            pass


@pytest.mark.parametrize("setting", KINDS)
def test_both_languages_have_the_same_kinds(setting):
    assert sorted(native_kinds(setting)) == sorted(kind.__name__ for kind in KINDS[setting])


@pytest.mark.parametrize("kind", KINDS["init"] + KINDS["optimizer"])
def test_a_kind_has_the_same_settings_and_defaults_in_the_same_order(kind):
    assert getattr(embank, kind.__name__) is kind
    native = getattr(_native, kind.__name__)()
    names = [name for name, member in vars(type(native)).items() if isinstance(member, property)]
    assert names == [field.name for field in dataclasses.fields(kind)]
    for name, default in vars(kind()).items():
        assert getattr(native, name) == (list(default) if isinstance(default, tuple) else default)


def test_both_languages_have_the_same_stored_types():
    assert [dtype.name for dtype in _native.DType] == list(get_args(_specs.DType))


@pytest.mark.parametrize(
    "settings", [{"betas": (0.9,)}, {"betas": (0.1, 0.2, 0.3)}, {"betas": 0.9}, {"lr": (0.1,)}]
)
def test_a_setting_of_the_wrong_shape_is_a_type_error(settings):
    optimizer = embank.SparseAdam(**settings)
    spec = embank.TableSpec("t", 1, 1, "float32", embank.Normal(), optimizer, None)
    with pytest.raises(embank.InvalidTypeError, match="SparseAdam cannot have"):
        _specs.to_native(spec)
