"""Dense tensors that `fully_shard` has spread over the ranks, which are DTensors.

Importing PyTorch's modules for them is slow. A program that has not imported them has none.
"""

import math
import sys
from collections.abc import Iterable
from typing import Any

import torch

from embank._errors import InvalidTypeError

DTENSOR_MODULE = "torch.distributed.tensor"


def is_sharded(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get(DTENSOR_MODULE), "DTensor", ()))


def refuse_fsdp1(roots: Iterable[torch.nn.Module]) -> None:
    """Its slices look like ordinary tensors, and its `state_dict()` is a collective."""
    fsdp = sys.modules.get("torch.distributed.fsdp")
    if fsdp is None:
        return
    for module in (one for root in roots for one in root.modules()):
        wraps = isinstance(module, fsdp.FullyShardedDataParallel)
        if wraps and module.sharding_strategy is not fsdp.ShardingStrategy.NO_SHARD:
            raise InvalidTypeError(
                "embank.torch cannot save, restore or clip a model in FullyShardedDataParallel "
                "(FSDP1); shard it with torch.distributed.fsdp.fully_shard"
            )


def spread_like(whole: torch.Tensor, like: Any) -> torch.Tensor:
    """This rank's part of `whole`, on the ranks of the DTensor `like`. It sends nothing.

    A tensor of another shape, such as a factored moment, is whole on each rank.
    """
    from torch.distributed.tensor import Replicate, distribute_tensor

    mesh = like.device_mesh
    placements = like.placements if whole.shape == like.shape else [Replicate()] * mesh.ndim
    return distribute_tensor(whole, mesh, placements, src_data_rank=None)


def norms_of_sharded(gradients: list[Any], norm_type: float) -> list[torch.Tensor]:
    """The norm of each whole DTensor, in any order. All their ranks must call it.

    PyTorch's own has no infinity norm for a tensor of which some rank holds nothing.
    """
    if not gradients:
        return []
    from torch.distributed.tensor import DTensor, Replicate, Shard

    parts: dict[tuple[Any, tuple[Any, ...]], list[torch.Tensor]] = {}
    for gradient in gradients:
        summed = [Replicate() if one.is_partial() else one for one in gradient.placements]
        if summed != list(gradient.placements):
            gradient = gradient.redistribute(placements=summed)
        own = gradient.to_local().detach()
        if own.numel() == 0:
            own = own.new_full((1,), 0 if norm_type >= 0 else math.inf)
        layout = tuple(one if one.is_replicate() else Shard(0) for one in summed)
        wide = torch.promote_types(own.dtype, torch.float32)
        norm = torch.linalg.vector_norm(own, norm_type, dtype=wide)
        parts.setdefault((gradient.device_mesh, layout), []).append(norm)

    norms: list[torch.Tensor] = []
    for (mesh, layout), own_norms in parts.items():
        by_rank = DTensor.from_local(torch.stack(own_norms)[None], mesh, layout).full_tensor()
        norms += torch.linalg.vector_norm(by_rank, norm_type, dim=0).unbind()
    return norms
