"""How a table's rows start and how they are trained."""

import dataclasses
import json
import numbers
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, cast, get_args

from embank import _native
from embank._errors import InvalidArgumentError, InvalidTypeError


@dataclass(frozen=True)
class Normal:
    """Initial values from a normal distribution."""

    std: float = 0.01
    mean: float = 0.0


@dataclass(frozen=True)
class Uniform:
    """Initial values from `low` up to, but not including, `high`."""

    low: float = 0.0
    high: float = 1.0


@dataclass(frozen=True)
class Constant:
    """The same initial value everywhere."""

    value: float = 0.0


@dataclass(frozen=True)
class SGD:
    """As `torch.optim.SGD`, without momentum. It keeps no state.

    In every optimizer, a `max_grad_norm` other than 0 first clips each row's summed gradient to
    that norm, and `weight_decay` reaches only the rows that an update names.
    """

    lr: float = 1e-3
    weight_decay: float = 0.0
    max_grad_norm: float = 0.0


@dataclass(frozen=True)
class Adagrad:
    """As `torch.optim.Adagrad`. It keeps a float of state for each weight."""

    lr: float = 1e-2
    eps: float = 1e-10
    initial_accumulator_value: float = 0.0
    weight_decay: float = 0.0
    max_grad_norm: float = 0.0


@dataclass(frozen=True)
class RowWiseAdagrad:
    """As FBGEMM's row-wise Adagrad, with its L2 decay. It keeps a float of state for each row."""

    lr: float = 1e-2
    eps: float = 1e-8
    weight_decay: float = 0.0
    max_grad_norm: float = 0.0


@dataclass(frozen=True)
class SparseAdam:
    """As `torch.optim.SparseAdam`, after decoupled decay. It keeps two floats for each weight."""

    lr: float = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.0
    max_grad_norm: float = 0.0


@dataclass(frozen=True)
class RowWiseAdam:
    """As FBGEMM's partial row-wise Adam. It keeps a float for each weight, and one for each row."""

    lr: float = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.0
    max_grad_norm: float = 0.0


@dataclass(frozen=True)
class FTRL:
    """As `keras.optimizers.Ftrl` with its default power. It keeps two floats for each weight."""

    lr: float = 1e-3
    l1: float = 0.0
    l2: float = 0.0
    beta: float = 0.0
    initial_accumulator_value: float = 0.1
    max_grad_norm: float = 0.0


@dataclass(frozen=True)
class Frozen:
    """No optimizer: the table takes assignments, refuses updates, and keeps no state."""


Initializer: TypeAlias = Normal | Uniform | Constant
Optimizer: TypeAlias = SGD | Adagrad | RowWiseAdagrad | SparseAdam | Frozen | RowWiseAdam | FTRL
TrainedDType: TypeAlias = Literal["float32", "bfloat16"]
DType: TypeAlias = Literal[TrainedDType, "float16", "int8", "float8"]

NOT_CHOSEN = Adagrad()  # As a default, which gives way to Frozen() if the dtype needs that.

STATE_IS_KEPT = (
    "a new optimizer trains it, but its optimizer's state on the shards is kept; to start that "
    "afresh too, save the table and restore it with weights_only=True"
)


def list_some(items: Sequence[object], most: int = 5) -> str:
    """For a message, which stays short however many things it is about."""
    rest = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(map(repr, items[:most])) + rest


def about(name: str, problem: str) -> str:
    """A message about a table, in the form that the C++ client gives its own."""
    return f"table {json.dumps(name, ensure_ascii=False)}: {problem}"


def checked_name(name: str, of: str = "table") -> str:
    if not isinstance(name, str):
        raise InvalidTypeError(f"a {of}'s name is a str, not {name!r}")
    try:
        name.encode()
    except UnicodeEncodeError:
        raise InvalidArgumentError(f"the {of} name {name!r} is not valid text") from None
    return name


@dataclass(frozen=True)
class TableSpec:
    """All that is fixed when a table is created. See `Client.create_table`."""

    name: str
    rows: int | None
    dim: int
    dtype: DType
    init: Initializer
    optimizer: Optimizer
    seed: int | None
    grow: bool = False
    admit_probability: float = 1.0
    max_rows: int | None = None


def dtype_name(dtype: object) -> str:
    """NumPy's and PyTorch's own names for the types will do."""
    name = getattr(dtype, "__name__", str(dtype)).removeprefix("torch.")
    return "float8" if name == "float8_e4m3fn" else name


def native_dtype(table: str, dtype: object) -> _native.DType:
    if dtype_name(dtype) not in get_args(DType):
        *first, last = map(json.dumps, get_args(DType))
        problem = f"dtype must be {', '.join(first)} or {last}, not {dtype!r}"
        raise InvalidArgumentError(about(table, problem))
    return _native.DType[dtype_name(dtype)]


def usual_optimizer(dtype: object, usual: Optimizer = NOT_CHOSEN) -> Optimizer:
    """For a table that is given none."""
    return usual if dtype_name(dtype) in get_args(TrainedDType) else Frozen()


def from_native(spec: _native.TableSpec) -> TableSpec:
    dtype = cast(DType, spec.dtype.name)
    init, optimizer = _part_from_native(spec.init), _part_from_native(spec.optimizer)
    rows = None if spec.rows == _native.any_key else spec.rows
    growth = (spec.grow, spec.admit_probability, spec.max_rows or None)
    return TableSpec(spec.name, rows, spec.dim, dtype, init, optimizer, spec.seed, *growth)


def to_native(spec: TableSpec) -> _native.TableSpec:
    """Checks the types. The C++ client checks the values."""
    native = _native.TableSpec()
    native.name = checked_name(spec.name)
    any_key = _native.any_key
    native.rows = any_key if spec.rows is None else _whole_number(spec, "rows", any_key + 1, 2**63)
    native.grow = bool(spec.grow)
    if not isinstance(spec.admit_probability, numbers.Real):
        problem = f"admit_probability must be a number, not {spec.admit_probability!r}"
        raise InvalidTypeError(about(spec.name, problem))
    native.admit_probability = float(spec.admit_probability)
    native.max_rows = 0 if spec.max_rows is None else _whole_number(spec, "max_rows", 1, 2**63)
    native.dim = _whole_number(spec, "dim", -(2**63), 2**63)
    native.seed = None if spec.seed is None else _whole_number(spec, "seed", 0, 2**64)
    native.dtype = native_dtype(spec.name, spec.dtype)
    native.init = _part_to_native(spec, "init", get_args(Initializer))
    native.optimizer = _part_to_native(spec, "optimizer", get_args(Optimizer))
    return native


def _whole_number(spec: TableSpec, setting: str, lowest: int, end: int) -> int:
    value = getattr(spec, setting)
    try:
        number = int(value) if isinstance(value, float) and value.is_integer() else value
        number = operator.index(number)
    except TypeError:
        problem = f"{setting} must be a whole number, not {value!r}"
        raise InvalidTypeError(about(spec.name, problem)) from None
    if not lowest <= number < end:
        raise InvalidArgumentError(about(spec.name, f"{setting} {number} is out of range"))
    return number


def _part_to_native(spec: TableSpec, setting: str, kinds: tuple[type, ...]) -> object:
    part = getattr(spec, setting)
    if type(part) not in kinds:
        choices = ", ".join(f"embank.{kind.__name__}(...)" for kind in kinds)
        raise InvalidTypeError(
            about(spec.name, f"{setting} must be one of {choices}, not {part!r}")
        )
    native = getattr(_native, type(part).__name__)()
    for field, value in vars(part).items():
        try:
            setattr(native, field, value)
        except TypeError:
            problem = f"{type(part).__name__} cannot have {field}={value!r}"
            raise InvalidTypeError(about(spec.name, problem)) from None
    return native


def _part_from_native(native: object) -> Any:
    kind = globals()[type(native).__name__]
    values = (getattr(native, field.name) for field in dataclasses.fields(kind))
    return kind(*(tuple(value) if isinstance(value, list) else value for value in values))
