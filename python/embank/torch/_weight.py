"""What stands where `nn.Embedding` has its weight, and whether that is trained."""

import weakref
from typing import Any, NoReturn

import torch


class RemoteWeight:
    """Stands where `nn.Embedding` has its weight, for the uses that need no rows.

    Attributes:
        shape: The table's. Its first size is None if any key is a row.
        dtype: Of the module's output. `module.half()` and `module.to(dtype)` change it.
        requires_grad: Set it to False to freeze the module.
    """

    _is_chosen = False  # The program has set `requires_grad` here, and so knows of the table.
    _can_train = True  # A frozen table cannot be thawed.
    _switch: "Switch"

    def __init__(self, shape: tuple[int | None, int], requires_grad: bool) -> None:
        self.shape = shape if shape[0] is None else torch.Size((shape[0], shape[1]))
        self.dtype = torch.float32
        self._trains = requires_grad

    @property
    def requires_grad(self) -> bool:
        return self._can_train and self._trains and self._switch.is_on

    @requires_grad.setter
    def requires_grad(self, requires_grad: bool) -> None:
        self._is_chosen = True
        self._follow(requires_grad)

    def requires_grad_(self, requires_grad: bool = True) -> "RemoteWeight":
        self.requires_grad = requires_grad
        return self

    def _follow(self, requires_grad: bool) -> None:
        self._trains = bool(requires_grad)
        self._switch.is_on |= self._trains

    def __getstate__(self) -> dict[str, Any]:
        own = {"requires_grad": self._trains, "_is_chosen": self._is_chosen}
        return {"shape": self.shape, "dtype": self.dtype, **own}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._trains = vars(self).pop("requires_grad")

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"the weight has no {name!r}, because its rows are on the shards; read them with "
            "module.table[ids], and write them with module.table.assign(ids, values)"
        )

    def __setattr__(self, name: str, value: object) -> None:
        if name not in ("shape", "dtype", "requires_grad") and not name.startswith("_"):
            self.__getattr__(name)  # `weight.data = ...` would be lost.
        super().__setattr__(name, value)


class Switch:
    """The `requires_grad` of a table as an optimizer's parameter. It holds for all its modules.

    Each module has one of its own too, so that a frozen copy can stand beside the original.
    """

    def __init__(self) -> None:
        self.is_on = True
        self.weights: weakref.WeakSet[RemoteWeight] = weakref.WeakSet()  # In any optimizer.

    @property
    def requires_grad(self) -> bool:
        return any(weight.requires_grad for weight in self.weights)

    @requires_grad.setter
    def requires_grad(self, requires_grad: bool) -> None:
        self.is_on = bool(requires_grad)
        if requires_grad and not self.requires_grad:
            for weight in self.weights:
                weight._follow(True)
