"""A table's parameter group: the settings that schedulers change, and a step carries."""

from typing import Any, TypeAlias

from embank._errors import InvalidArgumentError, warn_caller
from embank._specs import SGD, list_some
from embank._table import Table
from embank.torch._gradient import TableGradient

Group: TypeAlias = dict[str, Any]
Rates: TypeAlias = tuple[float, float | None]  # lr, and beta1 unless that is the table's own.

# Settings of PyTorch's optimizers that a step cannot carry.
_FIXED = frozenset(("dampening", "eps", "lr_decay", "maximize", "nesterov", "weight_decay"))
_NO_BETAS = (0.0, 0.0)


def is_table(group: Group) -> bool:
    return "table" in group


def group_for(table: Table, gradient: TableGradient, lr: float | None, others: Group) -> Group:
    """Schedulers and loggers look for some settings in every group, if the `others` have them."""
    own = table.optimizer
    rate = getattr(own, "lr", 0.0) if lr is None else lr
    group = {"params": [gradient.leaf], "lr": rate, "table": table.name}
    if "weight_decay" in others:
        group["weight_decay"] = getattr(own, "weight_decay", 0.0)
    if "betas" in others or hasattr(own, "betas"):
        group["betas"] = getattr(own, "betas", _NO_BETAS)
    return group


def rates_of(group: Group, table: Table, gradient: TableGradient) -> Rates:
    """It warns of any other setting that has been changed."""
    if len(group) == 3:
        return float(group["lr"]), None
    own = table.optimizer
    usual = getattr(own, "betas", _NO_BETAS)
    beta1, beta2 = map(float, group.get("betas", usual))
    beta1 = float(group.get("momentum", beta1))  # What is cycled beside a dense SGD.
    changed = [key for key in _FIXED.intersection(group) if group[key] != getattr(own, key, 0)]
    if hasattr(own, "betas") and beta2 != usual[1]:
        changed.append("beta2")
    if isinstance(own, SGD) and beta1:
        changed.append("momentum")
    for key in changed:
        remedy = "cycle_momentum=False" if key == "momentum" else "it to create_table"
        gradient.warn_once(f"its group's {key} has no effect on its {own}; give {remedy}")
    is_cycled = hasattr(own, "betas") and beta1 != usual[0]
    return float(group["lr"]), beta1 if is_cycled else None


def places_in(saved: list[Group], own: list[Group]) -> list[int]:
    """The position of each of an optimizer's groups among the saved ones.

    Tables go by name. Dense groups, and tables whose names are not there, go in order.
    """
    by_name: dict[str, list[int]] = {}  # Two clusters may use one name.
    for place, group in enumerate(saved):
        if is_table(group):
            by_name.setdefault(group["table"], []).append(place)
    theirs, names = ([one["table"] for one in groups if is_table(one)] for groups in (saved, own))
    if len(theirs) != len(names):
        raise InvalidArgumentError(
            f"the state has {len(saved)} parameter groups, for the tables [{list_some(theirs)}], "
            f"but this optimizer has [{list_some(names)}]; use tables= in embank.torch.restore or "
            "load_state to load only some"
        )
    found = [by_name[name].pop(0) if by_name.get(name) else None for name in names]
    rest = iter(sorted(place for places in by_name.values() for place in places))
    return with_dense_places([next(rest) if one is None else one for one in found], saved, own)


def with_dense_places(of_tables: list[Any], saved: list[Group], own: list[Group]) -> list[Any]:
    """The places of the tables' groups, with those of the dense groups in between."""
    dense = [place for place, group in enumerate(saved) if not is_table(group)]
    if len(dense) != len(own) - len(of_tables):
        raise InvalidArgumentError(
            f"the state has {len(dense)} dense parameter groups, but this optimizer has "
            f"{len(own) - len(of_tables)}; give it the dense= that it was saved with"
        )
    tables, others = iter(of_tables), iter(dense)
    return [next(tables if is_table(group) else others) for group in own]


def in_order(saved: list[Group], own: list[Group]) -> list[Group]:
    """The saved groups, to be loaded in place of `own`."""
    places = places_in(saved, own)
    scheduled = [group.get("initial_lr") for group in saved]
    if [scheduled[place] for place in places] != scheduled:
        warn_caller(
            "the tables were saved in another order, and a scheduler's load_state_dict would "
            "swap their rates; build the model in the saved order, or use embank.torch.restore"
        )
    return [for_table(saved[place], group) for place, group in zip(places, own, strict=True)]


def for_table(saved: Group, own: Group) -> Group:
    """A saved group under the name of the one that it replaces. embank 0.1.0 saved no betas."""
    if not is_table(own):
        return saved
    return (
        {key: own[key] for key in own.keys() & {"betas", "weight_decay"}}
        | saved
        | {"table": own["table"]}
    )
