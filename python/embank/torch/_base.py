"""What the modules share: a table in the place of a weight."""

import operator
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn, TypeAlias, TypeVar

import torch

from embank._arrays import ArrayLike, as_ids
from embank._client import Client
from embank._errors import (
    FailedPreconditionError,
    InvalidArgumentError,
    InvalidTypeError,
    warn_caller,
)
from embank._specs import Adagrad, Constant, DType, Frozen, Optimizer, TableSpec, about
from embank._table import Table
from embank.torch._gradient import TableGradient, gradient_of
from embank.torch._identity import (
    STAMP_KEYS,
    check_part_of_stamp,
    check_stamp,
    stamp_of,
    take_stamp,
    without_stamps,
)
from embank.torch._idioms import notice_walk
from embank.torch._lookups.prefetched import Prefetched
from embank.torch._lookups.references import reference_to
from embank.torch._transfers import DeviceLike, as_device
from embank.torch._weight import RemoteWeight  # Stored pickles name it here.

Model: TypeAlias = torch.nn.Module | Iterable[torch.nn.Module]
Self = TypeVar("Self", bound="TableModule")

_UPLOAD_FLOATS = 1 << 22
_OF_THIS_PROCESS = ("_gradient", "_prefetched", "_reference")


class TableModule(torch.nn.Module):
    """The base of `Embedding` and `EmbeddingBag`. It has no parameters."""

    output_device: torch.device | None = None
    _copied_at: int | None = None  # The table's step, if this is a copy that nothing trains.
    _missed_a_freeze = False  # A loop over the parameters may have been meant to freeze or thaw it.

    def __init__(
        self,
        table: Table,
        padding_idx: int | None,
        freeze: bool,
        output_device: DeviceLike | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(table, Table):
            raise InvalidTypeError(f"expected a table from client.create_table, not {table!r}")
        if padding_idx is not None and table.rows is None:
            padding_idx = int(as_ids(operator.index(padding_idx), table.spec))
        elif padding_idx is not None and table.rows is not None:
            if not -table.rows <= operator.index(padding_idx) < table.rows:
                problem = f"padding_idx {padding_idx} is not one of its {table.rows} rows"
                raise InvalidArgumentError(about(table.name, problem))
            padding_idx = operator.index(padding_idx) % table.rows
        self.table = table
        self.output_device = as_device(output_device)
        self.padding_idx = padding_idx
        self.num_embeddings, self.embedding_dim = table.shape
        self._weight = RemoteWeight(table.shape, not freeze)
        self._connect()

    @classmethod
    def from_pretrained(
        cls: type[Self],
        embeddings: ArrayLike,
        client: Client,
        name: str,
        *,
        freeze: bool = True,
        optimizer: Optimizer = Adagrad(),
        dtype: DType = "float32",
        replace: bool = False,
        **options: Any,
    ) -> Self:
        """Creates the table `name` from a 2-D tensor or array, and returns a module over it.

        As in PyTorch, the module is frozen unless `freeze` is False. `optimizer`, `dtype` and
        `replace` are those of `Client.create_table`, and the other options are the module's.
        """
        check_weights(name, embeddings)
        rows, dim = embeddings.shape
        # Try the options on a placeholder first, so that bad ones do not replace an old table.
        spec = TableSpec(name, rows, dim, dtype, Constant(), optimizer, None)
        cls(Table(client, spec, 0), freeze=freeze, **options)
        table = client.create_table(
            name, rows, dim, dtype=dtype, init=Constant(), optimizer=optimizer, replace=replace
        )
        try:
            upload(table, embeddings)
        except BaseException:
            client.drop_table(name)
            raise
        return cls(table, freeze=freeze, **options)

    @property
    def weight(self) -> RemoteWeight:
        """Has the weight's `shape`, `dtype` and `requires_grad`, but not its rows."""
        return self._weight

    @property
    def table_id(self) -> torch.Tensor:
        """As in `state_dict()`: two numbers, from the table's name and from its creation."""
        return stamp_of(self.table)["table_id"]

    @property
    def table_step(self) -> torch.Tensor:
        """As in `state_dict()`: the table's step, as of the client's latest call on it."""
        return stamp_of(self.table)["table_step"]

    def requires_grad_(self: Self, requires_grad: bool = True) -> Self:
        """Freezes or thaws this module."""
        self.weight.requires_grad = requires_grad
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Discards the table's gradient."""
        self._gradient.clear()

    def named_modules(self, *args: Any, **kwargs: Any) -> Iterator[tuple[str, torch.nn.Module]]:
        """As in PyTorch. A parent's `parameters()` comes through here."""
        if not torch.compiler.is_compiling():
            notice_walk(self, sys._getframe(1))
        return super().named_modules(*args, **kwargs)  # type: ignore[no-any-return]

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, torch.nn.Parameter]]:
        """As in PyTorch. The table is not among them."""
        if not recurse and not torch.compiler.is_compiling():
            notice_walk(self, sys._getframe())
        return super().named_parameters(prefix, recurse, remove_duplicate)

    def extra_repr(self) -> str:
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx}"
        device = "" if self.output_device is None else f", output_device={self.output_device}"
        return f"{self.table.name!r}, {self.num_embeddings}, {self.embedding_dim}{padding}{device}"

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("max_norm", "scale_grad_by_freq") and value:
            raise InvalidArgumentError(about(self.table.name, f"{name} is not available"))
        if name == "output_device":
            value = as_device(value)
        if name in STAMP_KEYS:
            check_part_of_stamp(self.table, name, value)
        else:
            super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()
        kept = {key: state[key] for key in state if key not in _OF_THIS_PROCESS}
        if self._copied_at is None and self.table._opened is not None:
            self.table._connection.wait_for_writes()
            kept["_copied_at"] = self.table._known_step()
        if self.output_device is not None:  # As a tensor, so that a `map_location` moves it.
            kept["output_device"] = torch.empty(0, device=self.output_device)
        return kept

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.output_device = getattr(self.output_device, "device", None)
        self._connect()

    def __prepare_scriptable__(self) -> NoReturn:
        problem = "TorchScript cannot call the shards; give it embank.torch.to_local(model)"
        raise FailedPreconditionError(about(self.table.name, problem))

    def _connect(self) -> None:
        self._buffers.update(dict.fromkeys(STAMP_KEYS))  # For `get_buffer`; `buffers()` skips them.
        self._gradient = gradient_of(self.table)
        self._weight._can_train = self.table.optimizer != Frozen()
        self._weight._switch = self._gradient.leaf.switch
        self._prefetched = Prefetched()
        self._reference = reference_to(self)

    def _join_optimizer(self) -> None:
        self._copied_at = None
        self._weight._switch.weights.add(self._weight)

    def _check_copy(self) -> None:
        """After a lookup, which has told the table's step."""
        if (step := self.table._known_step()) != self._copied_at:
            copied_at, self._copied_at = self._copied_at, None
            problem = (
                f"this module was copied or saved at step {copied_at}, but it shares the table, "
                f"which is at step {step}; to keep the rows too, use embank.torch.to_local(model) "
                "or embank.torch.save"
            )
            warn_caller(about(self.table.name, problem))

    def _apply(
        self: Self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True
    ) -> Self:
        probe = torch.empty(0, dtype=self.weight.dtype, device=self.output_device)
        changed = fn(probe)
        self.weight.dtype = changed.dtype
        if self.output_device is not None and changed.device != probe.device:
            self.output_device = changed.device
        return self

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        # Tracers ask for the variables, and take each for a parameter or a buffer.
        if not keep_vars and not without_stamps:
            destination.update({prefix + key: one for key, one in stamp_of(self.table).items()})

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        """The weight in an `nn.Embedding`'s state goes into the table."""
        others = dict(state_dict)
        weights = others.pop(prefix + "weight", None)
        stamp = take_stamp(others, prefix)
        if weights is not None:
            self._check_rows(weights, prefix + "weight")
            self._write_rows(weights)
        elif stamp is not None:
            check_stamp(self.table, *stamp)
        super()._load_from_state_dict(others, prefix, *rest)

    def _check_rows(self, weights: ArrayLike, key: str) -> None:
        check_weights(self.table.name, weights)
        if tuple(weights.shape) != self.table.shape:
            problem = f"it is {self.table.shape}, but {key} is {tuple(weights.shape)}"
            raise InvalidArgumentError(about(self.table.name, problem))

    def _write_rows(self, weights: ArrayLike) -> None:
        self._prefetched.clear()
        self.table.client.flush()
        upload(self.table, weights)


def roots_of(model: Model) -> list[torch.nn.Module]:
    roots = [model] if isinstance(model, torch.nn.Module) else list(model)
    if not roots or not all(isinstance(root, torch.nn.Module) for root in roots):
        raise InvalidTypeError("pass the model itself, not its parameters, which hold no table")
    return roots


def tables_by_gradient(modules: Iterable[TableModule]) -> dict[TableGradient, Table]:
    return {module._gradient: module.table for module in modules}


def table_modules(roots: Iterable[torch.nn.Module]) -> list[TableModule]:
    """The modules over a table that are among `roots`, or anywhere inside them."""
    return [one for root in roots for one in root.modules() if isinstance(one, TableModule)]


def _chunks(weights: ArrayLike) -> list[slice]:
    """Ranges of rows that are small enough to convert and send at once."""
    rows, dim = weights.shape
    size = max(_UPLOAD_FLOATS // max(dim, 1), 1)
    return [slice(start, start + size) for start in range(0, rows, size)]


def check_weights(name: str, weights: ArrayLike) -> None:
    """Checks all the weights before any is sent, so that bad ones leave the table as it was."""
    if len(getattr(weights, "shape", ())) != 2:
        raise InvalidArgumentError(about(name, "the weights must be a 2-D tensor or array"))
    for chunk in _chunks(weights):
        part = weights[chunk]
        values = part.detach() if isinstance(part, torch.Tensor) else torch.tensor(part.copy())
        for row, column in (~values.float().isfinite()).nonzero()[:1].tolist():
            problem = f"weight {values[row, column]} in row {chunk.start + row} is not finite"
            raise InvalidArgumentError(about(name, problem))


def upload(table: Table, weights: ArrayLike) -> None:
    for chunk in _chunks(weights):
        table[chunk] = weights[chunk]
