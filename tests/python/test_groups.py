"""Synchronous groups without a framework. Each rank is a client of this process."""

import numpy as np
import pytest

import embank


def join(client, size, timeout=30, **options):
    """Each rank's group, and its handle on the table "t"."""
    clients = [embank.connect(client.addresses, timeout) for _ in range(size)]
    return [
        (one.group("job", rank=rank, world_size=size, **options), one.table("t"))
        for rank, one in enumerate(clients)
    ]


@pytest.mark.parametrize(("options", "share"), [({}, 1 / 4), ({"reduce": "sum"}, 1)])
def test_every_form_of_update_makes_one_step_of_all_the_ranks(client, table, options, share):
    (a, at), (b, bt), (c, ct), (d, dt) = join(client, 4, **options)
    reused = np.full((2, 4), 4, np.float32)
    waiting = [
        a.update_async(at, [10, 11], reused, lr=2),
        b.update_many_async([(bt, [10], [[8] * 4]), (bt, [12], [[4] * 4])], lr=2),
        c.update_async(ct, [], np.empty((0, 4)), lr=2),
    ]
    reused[:] = 0
    assert table[10:13][:, 0].tolist() == [10, 11, 12] and not waiting[0].done()
    d.update_bags(dt, [11, 12], [0], [[16] * 4], "mean", lr=2)
    assert dt[10:13][:, 0].tolist() == [row - 2 * 12 * share for row in (10, 11, 12)]
    assert [one.result() for one in waiting] == [None] * 3 and table.step == 1


def test_a_rank_that_stays_away_is_named(client, table):
    (a, at), _, (c, ct) = join(client, 3, timeout=0.5)
    waiting = c.update_async(ct, [1], np.ones((1, 4)))
    with pytest.raises(TimeoutError, match="rank 1"):
        a.update(at, [1], np.ones((1, 4)))
    with pytest.raises(TimeoutError):
        waiting.result()
    assert table[1][0] == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rank": 2}, "rank"),
        ({"rank": "0"}, "rank must be a whole number"),
        ({"world_size": 0}, "world_size"),
        ({"reduce": "max"}, "not 'max'"),
        ({"name": 7}, "a group's name"),
    ],
)
def test_bad_settings_are_refused(client, options, message):
    with pytest.raises(ValueError, match=message):
        client.group(**{"name": "job", "rank": 0, "world_size": 2, **options})
