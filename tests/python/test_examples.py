import gzip
import os
import re
import runpy
import signal
import subprocess
import sys
import time
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

import numpy as np
import pytest
import torch

import embank
from conftest import ROOT
from ranks import on_ranks, tables_in

read_ratings = runpy.run_path(ROOT / "examples/ratings.py")["read_ratings"]


def run(example, *arguments):
    command = [sys.executable, ROOT / "examples" / example, *arguments]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.fixture
def path(tmp_path):
    """Of a ratings file."""
    rng = np.random.default_rng(0)
    lines = ["userId,movieId,rating,timestamp"]
    for user in range(600):  # Each keeps to one of 10 tastes, of 15 items.
        items = 15 * (user % 10) + rng.permutation(15)[:8]
        lines += [f"{user},{item},4.5,{time}" for time, item in enumerate(items)]
    path = tmp_path / "my ratings.csv"
    path.write_text("\n".join(lines))
    return path


def losses_in(output):
    return list(map(float, re.findall(r"loss (\S+)", output)))


def test_the_recommender_beats_popularity_and_follows_nn_embedding(path):
    ours, theirs = (
        run("recommender.py", path, "--batch=128", *how)
        for how in (["--dtype=int8"], ["--in-process"])
    )
    losses = [losses_in(one.stdout) for one in (ours, theirs)]
    assert len(losses[0]) == 4, ours.stderr
    assert losses[0] == pytest.approx(losses[1], abs=1e-3)
    towers, popular = re.search(r"towers (\S+), most popular (\S+)", ours.stdout).groups()
    assert float(towers) > 0.9 and float(popular) < 0.2
    for other in re.search(r"towers (\S+),", theirs.stdout), re.search(r"int8: (\S+)", ours.stdout):
        assert float(other[1]) == pytest.approx(float(towers), rel=0.01)


def test_the_live_example_follows_a_change_of_taste():
    result = run("live_serving.py")
    assert result.returncode == 0, result.stderr
    before, after = (
        {int(item) % 20 for item in found.split(",")}
        for found in re.findall(r"best items: \[(.*)\]", result.stdout)
    )
    assert (before, after) == ({7}, {8})


def recommend(rank, size, port, *arguments):
    """As one of torchrun's ranks would, without the seconds that those take to start."""
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(size), TORCHELASTIC_USE_AGENT_STORE="True")
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
    sys.path.insert(0, str(ROOT / "examples"))
    sys.argv[1:] = map(str, arguments)
    with redirect_stdout(StringIO()) as output:
        runpy.run_path(str(ROOT / "examples/recommender.py"), run_name="__main__")
    return output.getvalue()


def wait_for_step(job, folder, step):
    while not (found := embank.latest_checkpoint(folder)) or int(found.name.split("-")[1]) < step:
        assert job.poll() is None, job.stderr.read()
        time.sleep(0.005)


def test_the_recommender_outlives_a_rank_and_a_shard_under_torchrun(path, shards, tmp_path):
    flags = [path, "--batch=127", "--epochs=3", "--save-every=10"]  # The last batch is odd too.
    store = torch.distributed.TCPStore("127.0.0.1", 0, is_master=True)
    calm, troubled = tmp_path / "calm", tmp_path / "troubled"
    (alone,) = on_ranks(recommend, 1, 0, *flags, size=1, grouped=False)
    expected, _ = on_ranks(recommend, 2, store.port, *flags, "--checkpoints", calm, grouped=False)
    assert len(losses_in(alone)) == 3
    assert losses_in(expected) == pytest.approx(losses_in(alone), abs=1e-3)

    addresses = [shards.start(), shards.start()]
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--max-restarts=2"]
    command += ["--nproc-per-node=2", "--local-addr=127.0.0.1", ROOT / "examples/recommender.py"]
    command += [*flags, "--checkpoints", troubled, "--cluster", ",".join(addresses)]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment, **pipes) as job:
        try:
            wait_for_step(job, troubled, 10)
            rank = Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text().split()[-1]
            os.kill(int(rank), signal.SIGKILL)
            wait_for_step(job, troubled, 50)
            shards.restart(addresses[1])
            output, errors = job.communicate()
        finally:
            job.terminate()
    assert job.returncode == 0 and output.count("resuming after step") == 2, output + errors
    assert output.splitlines()[-2:] == expected.splitlines()[-2:]  # The last loss, and recall.
    ends = [tables_in(embank.latest_checkpoint(folder)) for folder in (troubled, calm)]
    np.testing.assert_equal(*ends)


@pytest.mark.parametrize(
    "data",
    [
        b"7::0104::8::30\n7::tt1::8::10\n9::0104::1::20\n7::0104::2::40\n",
        b"7\t0104\t8\t30\r\n7\ttt1\t8\t10\r\n\r\n9\t0104\t1\t20",
        b'\xef\xbb\xbfuserId,movieId,rating,timestamp\n7,"0104",4.5,30\n7,tt1,4,10\n9,0104,1,20\n,,,\n',
        "Date;Item ID;Rating;User\n2024-03-01;é;4,5;7\n2024-01-01;e;4;7\n2024-02-01;é;1;9".encode(
            "utf-16"
        ),
        gzip.compress(b"7 1\n9 104\n7 104\n"),
        b"#1fan,1,4,10\n9,104,1,20\n#1fan,104,2,30\n",
        b"# Ratings, of, this, year\n#v2\n# 1,1,4,10\n# more\nsep=x,104,1,20\n# 1,104,2,30\n",
        b"user,item\n#a,x\n#b,y\n#a,y\n",
        b"# made 2024 01\n# 1 4 10\n9 104 1 20\n# 104 2 30\n",
    ],
)
def test_ratings_in_the_forms_that_people_have(tmp_path, data):
    (tmp_path / "ratings").write_bytes(data)
    ratings = read_ratings(tmp_path / "ratings")
    assert (ratings.users.tolist(), ratings.items.tolist()) == ([0, 1, 0], [0, 1, 1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no ratings"),
        ("user,item\n", "no ratings"),
        ("1,2,3,4\n1,2,3\n", "line 2: expected 4 fields"),
        ("1,2,3,4\n\n1,2,3,01/02/2024\n", "line 3: the time '01/02/2024'"),
        ("a,b,c\n1,2,3\n", "needs columns such as userId"),
        ("1,2,3,4\n#1,2,3\n", "line 2: expected 4 fields"),
        ("1,2,3,4\n1,,3,4\n", "line 2: the item is empty"),
    ],
)
def test_a_bad_ratings_file_is_explained(tmp_path, text, message):
    (tmp_path / "ratings").write_text(text)
    with pytest.raises(ValueError, match=message):
        read_ratings(tmp_path / "ratings")


def test_the_keras_example_learns_in_over_2_million_rows():
    result = run("keras_text.py")
    assert result.returncode == 0, result.stderr
    rows, auc = re.search(r"(\d+) rows; held-out AUC (\S+)", result.stdout).groups()
    assert int(rows) > 2_000_000 and float(auc) > 0.85
