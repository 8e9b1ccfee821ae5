"""TorchRec's batches. The kit leaves this file out, because its machine has no TorchRec."""

import pytest
import torch
import torchrec

import embank
import embank.torchrec
from accelerator import DEVICE, counting

NAMES = [f"f{number}" for number in range(5)]


def batch_on(device):
    lengths, values = torch.arange(20) % 3, torch.arange(19) % 7
    parts = {"values": values, "lengths": lengths, "weights": values / 7}
    return torchrec.KeyedJaggedTensor(NAMES, **{key: one.to(device) for key, one in parts.items()})


@pytest.mark.parametrize(("place", "output_device"), [(DEVICE, None), ("cpu", DEVICE)])
def test_bags_take_one_copy_of_rows_each_way(client, place, output_device):
    configs = [torchrec.EmbeddingBagConfig(7, 4, name) for name in NAMES]
    theirs, batch = torchrec.EmbeddingBagCollection(configs, is_weighted=True), batch_on(place)
    expected = theirs(batch_on("cpu")).values().detach()
    ours = embank.torchrec.convert(theirs, client, output_device=output_device)
    optimizer = embank.torch.Optimizer(ours)
    with counting() as counts:
        rows = ours(batch).values()
        rows.sum().backward()
        optimizer.step()
    back = 1 if place == "cpu" else 2
    assert counts == {"uploads": 1, "downloads": back, "pageable": 0, "waits": back}
    torch.testing.assert_close(rows.detach().cpu(), expected)


def test_sequences_get_their_lengths_on_the_output_device(client):
    theirs = torchrec.EmbeddingCollection([torchrec.EmbeddingConfig(7, 4, one) for one in NAMES])
    expected = theirs(batch_on("cpu"))
    ours = embank.torchrec.convert(theirs, client, output_device=DEVICE)
    with counting() as counts:
        outputs = ours(batch_on("cpu"))
    assert counts["waits"] == 0
    for name, one in outputs.items():
        assert one.values().device == one.lengths().device == DEVICE
        assert torch.equal(one.lengths().cpu(), expected[name].lengths())
        assert torch.equal(one.values().cpu(), expected[name].values())


def test_deduplicated_bags_take_no_wait_either(client):
    configs = [torchrec.EmbeddingBagConfig(7, 4, name) for name in NAMES]
    theirs = torchrec.EmbeddingBagCollection(configs)
    batch = torchrec.KeyedJaggedTensor(
        NAMES,
        torch.arange(10) % 7,
        lengths=torch.ones(10, dtype=torch.int64),
        stride_per_key_per_rank=[[2]] * 5,
        inverse_indices=(NAMES, torch.arange(15).view(5, 3) % 2),
    )
    expected = theirs(batch).values().detach()
    ours = embank.torchrec.convert(theirs, client, output_device=DEVICE)
    with counting() as counts:
        rows = ours(batch).values()
    assert (counts["uploads"], counts["waits"], ours.device) == (2, 0, DEVICE)
    torch.testing.assert_close(rows.detach().cpu(), expected)
