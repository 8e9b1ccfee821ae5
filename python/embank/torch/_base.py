"""What the modules share: a table in the place of a weight."""

import operator
from collections.abc import Callable, Iterable
from typing import Any, NoReturn, TypeVar

import torch

from embank._arrays import ArrayLike, as_ids
from embank._client import Client
from embank._errors import InvalidArgumentError, InvalidTypeError
from embank._specs import Adagrad, Constant, DType, Optimizer, TableSpec, about
from embank._table import Table
from embank.torch._gradient import gradient_of
from embank.torch._prefetched import Prefetched

Self = TypeVar("Self", bound="TableModule")

_UPLOAD_FLOATS = 1 << 22


class RemoteWeight:
    """Stands where `nn.Embedding` has its weight, for the uses that need no rows.

    Attributes:
        shape: The table's. Its first size is None if any key is a row.
        dtype: Of the module's output. `module.half()` and `module.to(dtype)` change it.
        requires_grad: Set it to False to freeze the module.
    """

    def __init__(self, shape: tuple[int | None, int], requires_grad: bool) -> None:
        self.shape = shape if shape[0] is None else torch.Size((shape[0], shape[1]))
        self.dtype = torch.float32
        self.requires_grad = requires_grad

    def requires_grad_(self, requires_grad: bool = True) -> "RemoteWeight":
        self.requires_grad = requires_grad
        return self

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"the weight has no {name!r}, because its rows are on the shards; read them with "
            "module.table[ids], and write them with module.table.assign(ids, values)"
        )

    def __setattr__(self, name: str, value: object) -> None:
        if name not in ("shape", "dtype", "requires_grad"):  # `weight.data = ...` would be lost.
            self.__getattr__(name)
        super().__setattr__(name, value)


class TableModule(torch.nn.Module):
    """The base of `Embedding` and `EmbeddingBag`. It has no parameters and no state of its own."""

    def __init__(self, table: Table, padding_idx: int | None, freeze: bool) -> None:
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
        self.padding_idx = padding_idx
        self.num_embeddings, self.embedding_dim = table.shape
        self._weight = RemoteWeight(table.shape, not freeze)
        self._gradient = gradient_of(table)
        self._prefetched = Prefetched()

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
        _check_weights(name, embeddings)
        rows, dim = embeddings.shape
        # Try the options on a placeholder first, so that bad ones do not replace an old table.
        spec = TableSpec(name, rows, dim, dtype, Constant(), optimizer, None)
        cls(Table(client, spec, 0), freeze=freeze, **options)
        table = client.create_table(
            name, rows, dim, dtype=dtype, init=Constant(), optimizer=optimizer, replace=replace
        )
        try:
            _upload(table, embeddings)
        except BaseException:
            client.drop_table(name)
            raise
        return cls(table, freeze=freeze, **options)

    @property
    def weight(self) -> RemoteWeight:
        """Has the weight's `shape`, `dtype` and `requires_grad`, but not its rows."""
        return self._weight

    def requires_grad_(self: Self, requires_grad: bool = True) -> Self:
        """Freezes or thaws this module. Called on a parent, it reaches only parameters."""
        self.weight.requires_grad = requires_grad
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Discards the table's gradient. Called on a parent, it reaches only parameters."""
        self._gradient.clear()

    def extra_repr(self) -> str:
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx}"
        return f"{self.table.name!r}, {self.num_embeddings}, {self.embedding_dim}{padding}"

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()
        return {key: state[key] for key in state if key not in ("_gradient", "_prefetched")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        own = {"_gradient": gradient_of(state["table"]), "_prefetched": Prefetched()}
        super().__setstate__({**state, **own})

    def _apply(
        self: Self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True
    ) -> Self:
        self.weight.dtype = fn(torch.empty(0, dtype=self.weight.dtype)).dtype
        return self

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        """The weight in an `nn.Embedding`'s state goes into the table."""
        others = dict(state_dict)
        weights = others.pop(prefix + "weight", None)
        if weights is not None:
            self._check_rows(weights, prefix + "weight")
            self._write_rows(weights)
        super()._load_from_state_dict(others, prefix, *rest)

    def _check_rows(self, weights: ArrayLike, key: str) -> None:
        _check_weights(self.table.name, weights)
        if tuple(weights.shape) != self.table.shape:
            problem = f"it is {self.table.shape}, but {key} is {tuple(weights.shape)}"
            raise InvalidArgumentError(about(self.table.name, problem))

    def _write_rows(self, weights: ArrayLike) -> None:
        self._prefetched.clear()
        self.table.client.flush()
        _upload(self.table, weights)


def table_modules(roots: Iterable[torch.nn.Module]) -> list[TableModule]:
    """The modules over a table that are among `roots`, or anywhere inside them."""
    return [one for root in roots for one in root.modules() if isinstance(one, TableModule)]


def _chunks(weights: ArrayLike) -> list[slice]:
    """Ranges of rows that are small enough to convert and send at once."""
    rows, dim = weights.shape
    size = max(_UPLOAD_FLOATS // max(dim, 1), 1)
    return [slice(start, start + size) for start in range(0, rows, size)]


def _check_weights(name: str, weights: ArrayLike) -> None:
    """Checks all the weights before any is sent, so that bad ones leave the table as it was."""
    if len(getattr(weights, "shape", ())) != 2:
        raise InvalidArgumentError(about(name, "the weights must be a 2-D tensor or array"))
    for chunk in _chunks(weights):
        part = weights[chunk]
        values = part.detach() if isinstance(part, torch.Tensor) else torch.tensor(part.copy())
        for row, column in (~values.float().isfinite()).nonzero()[:1].tolist():
            problem = f"weight {values[row, column]} in row {chunk.start + row} is not finite"
            raise InvalidArgumentError(about(name, problem))


def _upload(table: Table, weights: ArrayLike) -> None:
    for chunk in _chunks(weights):
        table[chunk] = weights[chunk]
