"""Clipping the tables' gradients together with the dense ones."""

import math
from collections.abc import Iterable

import torch

from embank._table import Table
from embank.torch._base import Model, TableModule, roots_of, table_modules, tables_by_gradient
from embank.torch._distributed.means import norms_of_means, shares_of_means
from embank.torch._distributed.ranks import Ranks, current_ranks
from embank.torch._distributed.sharded import is_sharded, norms_of_sharded, refuse_fsdp1
from embank.torch._gathered import Gathered
from embank.torch._gradient import Leaf, TableGradient


def clip_grad_norm_(
    model: Model, max_norm: float, norm_type: float = 2.0, error_if_nonfinite: bool = False
) -> torch.Tensor:
    """`torch.nn.utils.clip_grad_norm_` over the model's parameters and its tables together.

    Returns the norm before clipping. A repeated ID counts once, with its gradients summed. Under
    `torch.distributed` it is the norm of the ranks' mean gradient, and every rank must call this.
    A gradient that `fully_shard` has spread over the ranks counts whole.
    """
    return clip_by_norm(*_parts_of(model), max_norm, norm_type, error_if_nonfinite)


def clip_grad_value_(model: Model, clip_value: float) -> None:
    """`torch.nn.utils.clip_grad_value_` over the model's parameters and its tables.

    Under `torch.distributed` it clips the ranks' mean gradient, and every rank must call this.
    """
    clip_by_value(*_parts_of(model), clip_value)


def clip_by_norm(
    dense: list[torch.Tensor],
    modules: Iterable[TableModule],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
) -> torch.Tensor:
    sharded = [one.grad for one in dense if one.grad is not None and is_sharded(one.grad)]
    whole = [one for one in dense if not is_sharded(one.grad)]
    tables = _to_clip(modules)
    ranks, shared = _shared_among(tables)
    own = filter(None, (one.leaf.gathered for one in tables if one not in shared))
    rows = (gathered.read_rows() for gathered in own)  # One table's at a time.
    norms = [torch.linalg.vector_norm(one, norm_type) for one in rows if len(one)]
    norms += norms_of_means(ranks, shared, float(norm_type)) if ranks else []
    # A scaler skips only the optimizer that overflowed, so a NaN must not spread to the other's
    # gradients. As infinity, it makes them 0.
    norms = [norm.nan_to_num(nan=math.inf, posinf=math.inf) for norm in norms]
    if len(norms) > 1 and norm_type != 0:  # Each would be a copy to the device, and a wait.
        norms = [torch.linalg.vector_norm(torch.stack([one.float() for one in norms]), norm_type)]
    norms += norms_of_sharded(sharded, float(norm_type))
    stand_ins = [torch.zeros_like(norm) for norm in norms]
    for stand_in, norm in zip(stand_ins, norms, strict=True):
        stand_in.grad = norm
    total = torch.nn.utils.clip_grad_norm_(
        [*whole, *stand_ins], max_norm, norm_type, error_if_nonfinite
    )
    share = (max_norm / (total + 1e-6)).clamp(max=1).item()
    for gradient in sharded:
        gradient.detach().mul_(share)
    factor = 0.0 if math.isnan(share) else share
    for gathered in filter(None, (one.leaf.gathered for one in tables)):
        gathered.scale(factor)
    return total


def clip_by_value(dense: list[torch.Tensor], modules: Iterable[TableModule], limit: float) -> None:
    if any(one.grad is not None for one in dense):
        torch.nn.utils.clip_grad_value_(dense, limit)
    tables = _to_clip(modules)
    ranks, shared = _shared_among(tables)
    for gathered in filter(None, (one.leaf.gathered for one in tables if one not in shared)):
        gathered.rows().clamp_(-limit, limit)
    if ranks is None:
        return
    # Each rank goes on with its share of the rows alone, of which the shards take the mean again.
    means = shares_of_means(ranks, shared, "embank.torch.clip_grad_value_()")
    for (gradient, table), mean in zip(shared.items(), means, strict=True):
        gradient.leaf.grad = None
        if mean is not None:
            rows = mean.values.clip(-limit, limit) * ranks.size
            gradient.leaf.gathered = Gathered.of_rows(table._handle(), mean.ids, rows)


def split_parameters(
    parameters: list[torch.Tensor], roots: Iterable[torch.nn.Module]
) -> tuple[list[torch.Tensor], list[TableModule]]:
    """An optimizer's dense parameters, and the modules in `roots` whose tables are its others."""
    leaves = {id(one) for one in parameters if isinstance(one, Leaf)}
    modules = [one for one in table_modules(roots) if id(one._gradient.leaf) in leaves]
    return [one for one in parameters if id(one) not in leaves], modules


def _parts_of(model: Model) -> tuple[list[torch.Tensor], list[TableModule]]:
    roots = roots_of(model)
    refuse_fsdp1(roots)
    dense = dict.fromkeys(parameter for root in roots for parameter in root.parameters())
    return list(dense), table_modules(roots)


def _to_clip(modules: Iterable[TableModule]) -> dict[TableGradient, Table]:
    tables = tables_by_gradient(modules)
    for gradient in tables:
        gradient.leaf.is_clipped = True
    return tables


def _shared_among(
    tables: dict[TableGradient, Table],
) -> tuple[Ranks | None, dict[TableGradient, Table]]:
    """The ranks, if there are any, and the tables whose gradients they average."""
    ranks = current_ranks() if any(gradient.leaf.synchronous for gradient in tables) else None
    return ranks, {one: table for one, table in tables.items() if ranks and one.leaf.synchronous}
