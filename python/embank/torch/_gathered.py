"""A step's gradient for one table, and what it looks like as a `.grad`."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from embank import _native
from embank._arrays import Floats, Ids
from embank._errors import FailedPreconditionError, warn_caller


class Gathered:
    """Stands for a row for each distinct ID, but keeps bags pooled until those rows are needed."""

    def __init__(self, dim: int) -> None:
        self._dim = dim
        self._native = _native.Gradient(dim)
        self._distinct: int | None = None
        self._shown: torch.Tensor | None = None  # The rows, once a program may have changed them.

    @classmethod
    def of_rows(cls, table: _native.Table, ids: Ids, rows: Floats) -> "Gathered":
        gathered = cls(rows.shape[1])
        (feature,) = _native.read_features([(table, ids, None, None)])
        _native.add_gradients([(gathered.for_adding(), [(feature, rows)])])
        return gathered

    @property
    def is_pooled(self) -> bool:
        return self._native.is_pooled

    @property
    def shape(self) -> tuple[int, int]:
        if self._distinct is None:
            self._distinct = self._native.count_distinct()
        return self._distinct, self._dim

    def current(self) -> _native.Gradient:
        """With whatever a program has done to the rows."""
        if self._shown is not None:
            self._native.values = self._shown.contiguous().numpy(force=True)
        return self._native

    def for_adding(self) -> _native.Gradient:
        """The same, when more is about to be added to it, which makes new rows."""
        current, self._shown, self._distinct = self.current(), None, None
        return current

    def as_grad(self) -> torch.Tensor:
        return PooledGrad(self) if self.is_pooled else self.rows()

    def rows(self) -> torch.Tensor:
        """The summed rows, which a program may change. From now on they are what is sent."""
        if self._shown is None:
            self._native = self._native.summed()
            with torch.inference_mode(False):
                self._shown = torch.from_numpy(self._native.values)
        return self._shown

    def with_rows(self, rows: torch.Tensor) -> "Gathered":
        """Another gradient for the same IDs. This one stays as it is, for whoever holds it."""
        other = Gathered(self._dim)
        other._native = self._native.summed()
        other._shown = rows._gathered.rows() if isinstance(rows, PooledGrad) else rows
        return other

    def read_rows(self) -> torch.Tensor:
        """The summed rows, only to be read. Bags stay pooled."""
        if self._shown is not None:
            return self._shown
        return torch.from_numpy(self._native.summed().values)

    def scale(self, factor: float) -> None:
        if self._shown is None:
            self._native.scale(factor)
        else:
            self._shown.mul_(factor)


_PROPERTIES = (
    "device",
    "dtype",
    "is_cpu",
    "is_cuda",
    "is_sparse",
    "layout",
    "ndim",
    "requires_grad",
    "shape",
)
_DESCRIBING = {
    *(getattr(torch.Tensor, name).__get__ for name in _PROPERTIES),
    *(torch.Tensor.dim, torch.Tensor.numel, torch.Tensor.size, torch.Tensor.__len__),
}
_NORMS = {torch.linalg.vector_norm, torch.linalg.norm, torch.norm, torch.Tensor.norm}
_SCALING = {
    torch.Tensor.mul_: 1,
    torch.Tensor.__imul__: 1,
    torch.Tensor.div_: -1,
    torch.Tensor.__itruediv__: -1,
}
_UNSCALE = torch._amp_foreach_non_finite_check_and_unscale_


class PooledGrad(torch.Tensor):
    """The `.grad` of a gradient that is pooled. It behaves as the summed rows.

    What scalers and clipping do to it, which is to take its norm and to multiply it by a number,
    leaves the bags pooled. Anything else is done on the rows, which then take their place.

    With `agree`, a scaler that finds an overflow on any rank finds it on all, pooled or not.
    """

    _gathered: Gathered
    _agree: Callable[[bool], bool] | None
    _is_measured = False  # Its norm has been taken, which is only this rank's.

    def __new__(
        cls, gathered: Gathered, agree: Callable[[bool], bool] | None = None
    ) -> "PooledGrad":
        cpu = torch.device("cpu")
        grad = cls._make_wrapper_subclass(cls, gathered.shape, dtype=torch.float32, device=cpu)
        grad._gathered, grad._agree = gathered, agree
        return grad

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if func in _DESCRIBING:
            with torch._C.DisableTorchFunctionSubclass():
                return func(*args, **kwargs or {})
        if func is _UNSCALE and not kwargs:
            return _unscale(*args)
        if func in _SCALING and not kwargs and isinstance(args[0], cls) and _is_factor(args[1]):
            if args[0]._agree and args[0]._is_measured:
                warn_caller(
                    "a table's gradient is being scaled after its norm was taken, but that norm "
                    "differs between the ranks; use embank.torch.clip_grad_norm_(model, …)"
                )
            args[0]._gathered.scale(float(args[1]) ** _SCALING[func])
            return args[0]
        if func in _NORMS and args and isinstance(args[0], cls):
            args[0]._is_measured = True
        rows = Gathered.read_rows if func in _NORMS else Gathered.rows
        args, kwargs = tree_map_only(cls, lambda grad: rows(grad._gathered), (args, kwargs or {}))
        return func(*args, **kwargs)

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        args, kwargs = tree_map_only(cls, lambda grad: grad._gathered.rows(), (args, kwargs or {}))
        return func(*args, **kwargs)

    def __deepcopy__(self, memo: Any) -> torch.Tensor:
        return self._gathered.read_rows().clone()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._gathered.read_rows().__reduce_ex__(protocol)


def _is_factor(value: object) -> bool:
    """A real number that can be divided by."""
    if type(value) is torch.Tensor and value.ndim == 0:
        value = value.item()
    return isinstance(value, int | float) and 1e-30 < abs(value) < 1e30


class ScalerGrad(torch.Tensor):
    """What a GradScaler gets as a `.grad`. It claims to be on the scaler's device, and has no rows.

    For a gradient on the host, a scaler would copy its scale there, and use it before it has come.
    With `agree`, a scaler that finds an overflow on any rank finds it on all.
    """

    _gathered: Gathered | None
    _agree: Callable[[bool], bool] | None

    def __new__(
        cls, gathered: Gathered | None, device: torch.device, agree: Callable[[bool], bool] | None
    ) -> "ScalerGrad":
        grad = cls._make_wrapper_subclass(cls, (0,), dtype=torch.float32, device=device)
        grad._gathered, grad._agree = gathered, agree
        return grad

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if func is _UNSCALE:
            return _unscale(*args)
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **kwargs or {})

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        raise FailedPreconditionError(f"this scaler calls {func}, which a table's gradient lacks")


def _unscale(grads: list[torch.Tensor], found_inf: torch.Tensor, factor: torch.Tensor) -> None:
    """What a GradScaler calls. A gradient that is still pooled is finite."""
    tables = [grad for grad in grads if isinstance(grad, PooledGrad | ScalerGrad)]
    if dense := [grad for grad in grads if not isinstance(grad, PooledGrad | ScalerGrad)]:
        _UNSCALE(dense, found_inf, factor)
    found, factor = torch.stack([found_inf.reshape(()), factor.reshape(())]).cpu()  # One wait.
    rows = []
    for gathered in filter(None, (grad._gathered for grad in tables)):
        if gathered.is_pooled:
            gathered.scale(float(factor))
        else:
            rows.append(gathered.rows())
    if rows:
        _UNSCALE(rows, found, factor)
    agree = next(filter(None, (grad._agree for grad in tables)), bool)
    found_inf.fill_(agree(bool(found)))
