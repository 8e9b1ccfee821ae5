"""Adding and removing shards from Python."""

import os
import pickle
import signal
import threading

import numpy as np
import pytest

import embank
from conftest import frozen, output_of, python


def filled(client, dim=4):
    table = client.create_table("t", 1000, dim)
    table[:] = np.arange(1000).repeat(dim).reshape(1000, dim)
    return table


def test_handles_and_their_pickles_outlive_the_shards_first_given(shards, capsys):
    old, new = shards.start(), shards.start()
    client, bystander = embank.connect(old), embank.connect(old)
    filled(client)
    table = bystander.table("t")
    assert client.add_shards([new], progress=True) == 128
    assert "128/128" in capsys.readouterr().err.split("\r")[-1]
    assert client.add_shards(new) == 0 and client.addresses == [old, new]
    assert table[:].sum() == 4 * 499_500

    assert client.remove_shards(old) == 128
    shards.kill(old)
    assert table[:].sum() == 4 * 499_500
    assert client.addresses == bystander.addresses == [new]
    code = "import pickle, sys; print(pickle.loads(bytes.fromhex(sys.argv[1]))[999][0])"
    assert output_of(python(code, pickle.dumps(table).hex())) == "999.0\n"
    client.close()
    assert client.addresses == [new]


def test_a_restore_after_a_reshard_goes_to_the_shards_of_today(shards, tmp_path):
    old, new = shards.start(), shards.start()
    client = embank.connect(old)
    table = filled(client)
    client.save(tmp_path)
    client.add_shards(new)
    client.remove_shards(old)
    table[:] = 0
    client.restore(tmp_path)
    assert client.addresses == [new] and table[999][0] == 999


def test_ctrl_c_ends_a_reshard_which_can_be_run_again(shards):
    old, new = shards.start(), shards.start()
    client = embank.connect(old)
    table = filled(client)
    with frozen(shards.processes[new].pid), pytest.raises(KeyboardInterrupt):
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        client.add_shards(new)
    client.add_shards(new)
    assert client.addresses == [old, new] and table[:].sum() == 4 * 499_500


def test_rows_that_would_not_fit_stay_where_they_are(shards):
    large, small = shards.start(), shards.start("127.0.0.1:0", "--memory-limit=8MB")
    client = embank.connect(large)
    table = filled(client, dim=2048)
    client.add_shards(small)
    with pytest.raises(MemoryError):
        client.remove_shards(large)
    assert large in client.addresses and table[999][0] == 999
    with pytest.raises(TypeError, match="an address is a str"):
        client.add_shards(7070)


def test_a_restore_with_a_jobs_first_addresses_undoes_no_reshard(shards, tmp_path):
    old, kept, new = shards.start(), shards.start(), shards.start()
    client = embank.connect([old, kept])
    filled(client)
    client.save(tmp_path)
    client.add_shards(new)
    client.remove_shards(old)
    restarted = embank.connect([old, kept])
    restarted.restore(tmp_path)
    assert sorted(restarted.addresses) == sorted([kept, new])


def test_a_restore_waits_for_a_member_that_is_only_restarting(shards, tmp_path):
    flags = ["--data-dir", tmp_path / "data"]
    first, second = shards.start(), shards.start("127.0.0.1:0", *flags)
    client = embank.connect([first, second])
    filled(client)
    client.save(tmp_path / "saved")
    client.create_table("other", 1000, 1, init=embank.Constant(2))
    restorer = embank.connect(first)
    shards.processes[second].terminate()
    shards.processes[second].wait()
    restart = threading.Timer(0.5, shards.start, [second, *flags])
    restart.start()
    restorer.restore(tmp_path / "saved")
    restart.join()
    assert restorer.table("other")[:].sum() == 2000


def test_a_closing_terminal_is_a_planned_stop(shards, tmp_path):
    previous = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The suite may run under nohup.
    address = shards.start("127.0.0.1:0", "--data-dir", tmp_path)
    signal.signal(signal.SIGHUP, previous)
    table = filled(embank.connect(address))
    shards.processes[address].send_signal(signal.SIGHUP)
    assert shards.processes[address].wait() == 0
    shards.start(address, "--data-dir", tmp_path)
    assert table[:].sum() == 4 * 499_500
