"""Restoring some tables, some of their state or some of their partitions, on a shared cluster."""

import json
import signal
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import embank
from checkpoints import COUNTED, IDS, ONES, command, counter, status_of
from conftest import output_of
from polling import eventually

ADAGRAD = embank.Adagrad(lr=1, eps=0)


def names_of(client):
    return [table.name for table in client.tables()]


def test_a_list_picks_tables_and_a_dict_renames_them(client, tmp_path):
    a, b = counter(client, "a"), counter(client, "b")
    for table in (a, b):
        table.update(IDS, ONES)
    client.save(tmp_path, b"state")
    for table in (a, b):
        table.update(IDS, ONES)

    assert client.restore(tmp_path, tables={"a": "a_v2"}) == b"state"
    assert names_of(client) == ["a", "a_v2", "b"]
    assert (client.table("a_v2")[:] == -1).all() and client.table("a_v2").step == 1
    assert (a[:] == -2).all()
    client.restore(tmp_path, tables=["b"])
    assert (a[:] == -2).all() and (b[:] == -1).all() and (a.step, b.step) == (2, 1)


def test_two_tables_can_swap_names(client, tmp_path):
    counter(client, "a")[:] = 1
    counter(client, "b")[:] = 2
    client.save(tmp_path)
    client.restore(tmp_path, tables={"a": "b", "b": "a"})
    assert (client.table("a")[:] == 2).all() and (client.table("b")[:] == 1).all()


def test_a_larger_table_keeps_its_size_and_gets_the_saved_rows_with_their_state(client, tmp_path):
    counter(client, "small", optimizer=ADAGRAD).update(IDS, 3 * ONES)  # -3 / √9
    client.save(tmp_path)
    large = counter(client, "large", 150, optimizer=ADAGRAD, init=embank.Constant(7))
    large[:] = 5
    client.restore(tmp_path, tables={"small": large})
    assert large.rows == 150 and (large[:100] == -1).all() and (large[100:] == 7).all()
    large.update([0, 149], 4 * ONES[:2])
    assert np.allclose(large[[0, 149]], [[-1 - 4 / 5] * 4, [7 - 4 / 4] * 4])


@pytest.mark.parametrize(("weights_only", "move", "step"), [(False, 4 / 5, 2), (True, 4 / 4, 1)])
def test_weights_only_starts_the_optimizer_afresh(client, tmp_path, weights_only, move, step):
    table = counter(client, optimizer=ADAGRAD)
    table.update(IDS, 3 * ONES)
    client.save(tmp_path)
    client.restore(tmp_path, weights_only=weights_only)
    table.update(IDS, 4 * ONES)
    assert np.allclose(table[:], -1 - move) and table.step == step


def test_only_the_weights_go_into_a_table_with_another_optimizer(client, table, tmp_path):
    client.save(tmp_path)
    other = counter(client, "other", optimizer=ADAGRAD)
    with pytest.raises(ValueError, match="weights_only"):
        client.restore(tmp_path, tables={"t": other})
    client.restore(tmp_path, tables={"t": other}, weights_only=True)
    other.update(IDS, 5 * ONES)
    assert np.array_equal(other[:], np.array(COUNTED) - 1)


def test_a_wrong_choice_changes_nothing(client, table, tmp_path):
    counter(client, "u")
    client.save(tmp_path)
    table[0] = 7
    narrow = counter(client, "narrow", dim=2)
    for tables, phrase in [
        (["t", "nope"], "nope"),
        ({"t": "x", "u": "x"}, '"x"'),
        ({"t": narrow}, "narrow"),
        ({"t": ""}, "empty"),
        ({"t": 3}, "is a str"),
        (3, "list of names"),
    ]:
        with pytest.raises(embank.Error, match=phrase) as raised:
            client.restore(tmp_path, tables=tables)
        assert not raised.value.maybe_applied
    assert table[0].tolist() == [7] * 4 and names_of(client) == ["narrow", "t", "u"]


def test_another_job_notices_nothing_but_another_client_of_the_table_must_reconnect(
    client, tmp_path
):
    mine = counter(client, "mine", 2000, 256)
    theirs = counter(embank.connect(client.addresses), "theirs")
    peer = embank.connect(client.addresses).table("mine")
    client.save(tmp_path)
    mine[:] = 1
    stop, begun = threading.Event(), threading.Event()

    def train():
        steps = 0
        while not stop.is_set():
            theirs.update(IDS, ONES)
            steps += 1
            begun.set()
            assert (theirs[:] == -steps).all()
        return steps

    with ThreadPoolExecutor(1) as pool:
        trainer = pool.submit(train)
        try:
            assert begun.wait(60)
            for _ in range(5):
                client.restore(tmp_path, tables=["mine"])
        finally:
            stop.set()
    theirs.update(IDS, ONES)
    assert theirs.step == trainer.result() + 1 and (theirs[:] == -theirs.step).all()
    for call in (lambda: peer[:], lambda: peer.update([0], np.ones((1, 256)))):
        with pytest.raises(embank.StaleClientError, match="reconnect"):
            call()
    peer.client.reconnect()
    assert (peer[:] == 0).all() and (mine[:] == 0).all()


def test_a_restore_forgets_only_the_failed_writes_to_its_own_tables(client, table, tmp_path):
    other, dropper = counter(client, "other"), embank.connect(client.addresses)
    client.save(tmp_path)
    dropper.drop_table("t")
    table.update_async(IDS, ONES)
    client.restore(tmp_path, tables=["t"])
    client.flush()

    dropper.reconnect()
    dropper.drop_table("other")
    other.update_async(IDS, ONES)
    client.restore(tmp_path, tables=["t"])
    with pytest.raises(KeyError, match=r"earlier background write failed.*other"):
        client.flush()


def test_a_client_knows_the_tables_that_it_has_named(client, tmp_path):
    for name in ("opened", "listed"):
        counter(embank.connect(client.addresses), name)
    counter(client, "dropped")
    counter(client, "created").export(tmp_path / "rows.npy")
    client.import_table("imported", tmp_path / "rows.npy")
    client.table("opened")
    client.tables()
    client.drop_table("dropped")
    with pytest.raises(KeyError):
        client.table("absent")
    assert client._named_tables == {"created", "imported", "opened"}


def test_the_command_picks_renames_and_takes_only_weights(client, tmp_path):
    for name in ("a", "b", "c,=d", "left"):
        counter(client, name).update(IDS, ONES)
    client.save(tmp_path)
    for table in client.tables():
        client.drop_table(table.name)
    flags = ["--tables", "a,b=z", "--tables", r"c\,\=d", "--weights-only", "--json"]
    report = json.loads(output_of(command(client.addresses, "restore", tmp_path, *flags)))
    assert [(one["name"], one["step"]) for one in report["tables"]] == [
        ("a", 0),
        ("z", 0),
        ("c,=d", 0),
    ]
    client.reconnect()
    assert names_of(client) == ["a", "c,=d", "z"]
    assert all((table[:] == -1).all() and table.step == 0 for table in client.tables())
    wrong = command(client.addresses, "restore", tmp_path, "--tables", "nope")
    assert '"nope"' in wrong.communicate()[1] and wrong.returncode == 1


# After a shard is lost.


def lose_a_shard(shards, folder, index):
    """Of two. Each row of "t" is -1 in the checkpoint, and -4 on the shard that is left."""
    addresses = [shards.start() for _ in range(2)]
    client = embank.connect(addresses)
    table = counter(client, rows=1024)
    for step in range(4):
        table.update(np.arange(1024), np.ones((1024, 4)))
        if step == 0:
            client.save(folder)
    lost = status_of(addresses)["shards"][index]["tables"][0]["stored_rows"]
    assert lost == 512
    shards.restart(addresses[index])
    return client, table


def counts_of(table):
    values, counts = np.unique(table[:], axis=0, return_counts=True)
    return dict(zip(values[:, 0].tolist(), counts.tolist(), strict=True))


@pytest.mark.parametrize("index", [0, 1])  # One of them is the coordinator.
def test_lost_only_keeps_the_survivors_rows_and_says_what_went_back(shards, tmp_path, index):
    client, table = lose_a_shard(shards, tmp_path, index)
    with pytest.warns(UserWarning) as caught:
        client.restore(tmp_path, lost_only=True)
    said = " ".join(str(one.message) for one in caught)
    assert '"t"' in said and "50" in said and "3 steps" in said
    assert {one.filename for one in caught} == {__file__}
    assert counts_of(table) == {-4: 512, -1: 512}
    table.update(np.arange(1024), np.ones((1024, 4)))
    assert counts_of(table) == {-5: 512, -2: 512} and table.step == 5


def test_the_command_restores_only_what_was_lost_and_says_so_on_stderr(shards, tmp_path):
    client, table = lose_a_shard(shards, tmp_path, 1)
    restorer = command(client.addresses, "restore", tmp_path, "--lost-only")
    errors = restorer.communicate()[1]
    assert restorer.returncode == 0 and '"t"' in errors and "3 steps" in errors, errors
    client.reconnect()
    assert counts_of(table) == {-4: 512, -1: 512}


@pytest.mark.filterwarnings("ignore:this restore has fenced", "ignore:other tables have lost")
@pytest.mark.parametrize("grow", [False, True])
def test_each_job_gets_its_surviving_rows_back_even_after_a_second_loss(shards, tmp_path, grow):
    addresses = [shards.start() for _ in range(4)]
    jobs = {name: embank.connect(addresses) for name in "abc"}
    tables = {name: counter(job, name, 1024, grow=grow) for name, job in jobs.items()}

    def train(name):
        tables[name].update(np.arange(1024), np.ones((1024, 4)))

    def recover(name, share):
        with pytest.warns(UserWarning, match=f'{share}% of table "{name}"'):
            jobs[name].restore(tmp_path / name, lost_only=True)

    for name, job in jobs.items():
        train(name)
        job.save(tmp_path / name, tables=[name])
        train(name)
    shards.restart(addresses[1])
    with pytest.warns(UserWarning, match='other tables have lost rows too.*"b", "c"'):
        recover("a", 25)
    assert [one["name"] for one in embank.status(addresses)["unfinished"]] == ["b", "c"]
    with pytest.raises(embank.StaleClientError, match="lost_only"):
        jobs["a"].table("b")
    recover("b", 25)
    assert counts_of(tables["a"]) == counts_of(tables["b"]) == {-2: 768, -1: 256}  # Not fenced.

    train("a")
    shards.restart(addresses[2])
    recover("a", 25)
    jobs["a"].remove_shards([addresses[3]])
    recover("c", 50)
    assert counts_of(tables["a"]) == {-3: 512, -2: 256, -1: 256}
    assert counts_of(tables["c"]) == {-2: 512, -1: 512} and tables["c"].step == 2
    jobs["a"].drop_table("b")
    assert embank.status(addresses)["unfinished"] == []


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_spare_shard_that_lost_only_has_no_use_for_can_be_stopped(shards, tmp_path):
    client, _ = lose_a_shard(shards, tmp_path, 1)
    spare = shards.start()
    healer = embank.connect([*client.addresses, spare])
    healer.restore(tmp_path, lost_only=True)
    shards.kill(spare)
    counter(healer, "later")
    assert counts_of(healer.table("t")) == {-4: 512, -1: 512}


def test_another_initializer_for_a_growing_tables_unwritten_rows_is_told(client, tmp_path):
    client.create_table("t", None, 4, seed=1)
    client.save(tmp_path)
    for settings in ({"seed": 2}, {"seed": 1, "init": embank.Normal(std=1)}):
        into = client.create_table("into", None, 4, replace=True, **settings)
        with pytest.warns(UserWarning, match='"into".*never written'):
            client.restore(tmp_path, tables={"t": into})


def test_healing_warns_of_each_table_that_it_drops(shards, tmp_path):
    addresses = [shards.start() for _ in range(2)]
    client = embank.connect(addresses)
    counter(client)
    client.save(tmp_path)
    counter(client, "unsaved")
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        client.restore(tmp_path)
    shards.restart(addresses[1])
    with pytest.warns(UserWarning, match='"unsaved"'):
        client.restore(tmp_path)
    assert names_of(client) == ["t"]


# An import that is killed.


def test_a_killed_import_shows_in_status_and_a_rerun_takes_its_memory_over(tmp_path):
    np.save(tmp_path / "rows.npy", np.ones((40_000, 256), np.float32))  # 39 MiB.
    words = ["import", tmp_path / "rows.npy", "--table", "big", "--optimizer", "sgd"]
    with embank.LocalCluster(1, memory_limit="64MiB") as cluster:  # There is room for only one.
        client = embank.connect(cluster.addresses)

        def killed_midway():
            with command(cluster.addresses, *words) as importer:
                while importer.poll() is None:
                    importer.send_signal(signal.SIGSTOP)
                    if status_of(cluster.addresses)["unfinished"]:
                        importer.kill()
                    importer.send_signal(signal.SIGCONT)
                    time.sleep(0.002)
            if "big" in names_of(client):  # It was too quick.
                client.drop_table("big")
            return embank.status(cluster.addresses)["unfinished"]

        (unfinished,) = eventually(killed_midway)
        assert (unfinished["name"], unfinished["restoring"]) == ("big", False)
        assert unfinished["memory_used"] >= 40_000 * 256 * 4
        text = output_of(command(cluster.addresses, "status"))
        assert "UNFINISHED" in text and "importing" in text and client.tables() == []

        output_of(command(cluster.addresses, *words))
        assert (client.table("big")[:] == 1).all()
        assert embank.status(cluster.addresses)["unfinished"] == []
