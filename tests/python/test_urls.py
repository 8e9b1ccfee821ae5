"""Checkpoints and vectors at fsspec's URLs. tests/deploy/test_s3.py has a real object store."""

import errno
import io
import sys
import traceback
from pathlib import Path

import fsspec
import numpy as np
import pytest

import embank
from checkpoints import COUNTED, counter, names_in
from stores import FolderFileSystem, Gate, url


@pytest.fixture(autouse=True)
def working_folder(tmp_path_factory, monkeypatch):
    """No URL may become a local folder."""
    folder = tmp_path_factory.mktemp("working")
    monkeypatch.chdir(folder)
    yield
    assert names_in(folder) == set()


@pytest.fixture(params=["memory", "folder", "file"])
def root(request, tmp_path):
    yield "memory://bucket" if request.param == "memory" else f"{request.param}://{tmp_path}"
    fsspec.filesystem("memory").store.clear()


def names_at(folder):
    fs, path = fsspec.core.url_to_fs(folder)
    return {name.rpartition("/")[2] for name in fs.ls(path, detail=False)}


def test_checkpoints_are_saved_found_pruned_and_restored(client, root):
    table = counter(client, rows=5000)
    assert embank.latest_checkpoint(f"{root}/run") is None
    for step in range(5):
        table[step] = 1
        client.save(f"{root}/run/{step}", b"%d" % step, keep_last=2, incremental=step >= 3)
    assert names_at(f"{root}/run") == {"3", "4"}
    latest = embank.latest_checkpoint(f"{root}/run/")
    assert latest == f"{root}/run/4" and embank.read_extra(latest) == b"4"
    assert len(embank.inspect_checkpoint(latest, verify=True).chain) == 2
    table[:] = 9
    assert client.restore(latest) == b"4" and table[:].sum() == 5 * 4


@pytest.mark.parametrize("name", ["rows.npy", "rows.safetensors", "rows.bin", "rows.txt.gz"])
def test_vectors_go_out_and_come_back(client, root, name):
    rows = np.random.default_rng(0).standard_normal((300 if "txt" in name else 20_000, 64))
    table = counter(client, "t", *rows.shape)
    table[:] = rows
    table.export(f"{root}/{name}")
    assert names_at(root) == {name}
    imported, _ = client.import_table("back", f"{root}/{name}")
    assert np.array_equal(imported[:], rows.astype(np.float32))


def test_a_double_slash_is_one(client, table, root):
    for step in range(3):
        client.save(f"{root}//run//{step}", b"%d" % step, keep_last=2)
    assert names_at(f"{root}/run") == {"1", "2"}
    assert embank.latest_checkpoint(f"{root}/run//") == f"{root}/run/2"
    assert client.restore(f"{root}/run///2") == b"2"


def test_a_file_url_is_decoded(client, table, tmp_path):
    client.save((tmp_path / "a b" / "1").as_uri(), b"saved")
    assert names_in(tmp_path) == {"a b"}
    assert client.restore(embank.latest_checkpoint((tmp_path / "a b").as_uri())) == b"saved"


@pytest.mark.parametrize("root", ["memory", "folder"], indirect=True)
def test_an_import_fails_if_its_file_is_replaced_meanwhile(client, root, monkeypatch):
    fs, path = fsspec.core.url_to_fs(f"{root}/rows.npy")
    fetch = type(fs).cat_file

    def put(value):
        with fs.open(path, "wb") as file:
            np.save(file, np.full((100_000, 16), value, np.float32))

    def replace_and_fetch(self, name, start, end):
        if end > 5 << 20:
            put(2)
        return fetch(self, name, start=start, end=end)

    put(1)
    monkeypatch.setattr(type(fs), "cat_file", replace_and_fetch)
    with pytest.raises(OSError, match="was replaced while"):
        client.import_table("t", f"{root}/rows.npy")
    assert client.tables() == []


def test_a_failed_export_leaves_the_earlier_file_and_nothing_else(table, root):
    table.export(f"{root}/rows.txt")
    with pytest.raises(ValueError, match="too many"):
        table.export(f"{root}/rows.txt", words=["word"] * 101)
    assert names_at(root) == {"rows.txt"}
    with fsspec.open(f"{root}/rows.txt") as file:
        assert np.loadtxt(io.BytesIO(file.read()), skiprows=1)[:, 1:].tolist() == COUNTED


def test_what_is_missing_is_a_file_not_found_error(client, root):
    for call in (client.restore, embank.read_extra, lambda path: client.import_table("t", path)):
        with pytest.raises(FileNotFoundError, match="absent"):
            call(f"{root}/absent")


def test_the_stores_error_is_the_cause_and_holds_no_secret(client, table, tmp_path):
    client.save(tmp_path, b"earlier")
    error = PermissionError("the key hunter22 is not allowed")
    options = {"gate": Gate(error, opened=True), "client_kwargs": {"secret": "hunter22"}}
    with pytest.raises(PermissionError, match="is not allowed") as raised:
        client.save(url(tmp_path), storage_options=options)
    assert raised.value.errno == errno.EACCES and raised.value.__cause__ is error
    assert "hunter22" not in "".join(traceback.format_exception(raised.value, limit=0))
    assert client.restore(tmp_path) == b"earlier"


@pytest.mark.parametrize("root", ["memory"], indirect=True)
def test_a_password_in_a_url_is_used_but_never_shown(client, table, root):
    secret = "memory://me:hunter22@host"
    with pytest.raises(FileNotFoundError) as raised:
        client.restore(f"{secret}/run/1")
    assert "hunter22" not in "".join(traceback.format_exception(raised.value, limit=0))
    client.save(f"{secret}/run/1")
    assert embank.latest_checkpoint(f"{secret}/run") == f"{secret}/run/1"
    assert "manifest.json" in names_at(f"{secret}/run/1")


def test_ctrl_c_in_the_store_comes_out_as_itself(client, table, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        client.save(url(tmp_path), storage_options={"gate": Gate(KeyboardInterrupt(), opened=True)})
    assert embank.latest_checkpoint(tmp_path) is None


def test_ctrl_c_in_a_listing_ends_the_save(client, table, tmp_path, monkeypatch):
    def interrupt_once(*arguments, **options):
        monkeypatch.setattr(FolderFileSystem, "ls", ls)
        raise KeyboardInterrupt

    ls = FolderFileSystem.ls
    monkeypatch.setattr(FolderFileSystem, "ls", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        client.save(url(tmp_path))
    assert names_in(tmp_path) == set()


@pytest.mark.parametrize(
    ("path", "options", "phrase"),
    [
        (Path("s3://bucket/a.npy"), None, "pathlib"),
        (Path("/home", "gs://bucket/a.npy"), None, "pathlib"),
        ("simplecache::memory://bucket/a.npy", None, "chained"),
        ("zip://a.npy::memory://bucket/a.zip", None, "chained"),
        ("nonesuch://bucket/a.npy", None, "knows no nonesuch"),
        ("s3://key:hunter/22@bucket/a.npy", None, "take no keys"),
        ("memory://bucket/a.npy?token=hunter22", None, "storage_options"),
        ("file://host/a.npy", None, "cannot name a host"),
        ("file:///a%00.npy", None, "NUL"),
        ("a.npy", {"secret": "hunter22"}, "is a local path"),
        ("memory://bucket/a.npy", ["hunter22"], "must be a dict"),
    ],
)
def test_every_call_refuses_a_path_that_cannot_work(client, table, path, options, phrase):
    for call in (
        client.save,
        lambda *path, **options: client.save_async(*path, **options).result(),
        client.restore,
        lambda *path, **options: client.import_table("new", *path, **options),
        table.export,
        embank.inspect_checkpoint,
        embank.read_extra,
        embank.latest_checkpoint,
    ):
        with pytest.raises(ValueError, match=phrase) as raised:
            call(path, storage_options=options)
        assert "hunter" not in str(raised.value)


def test_a_missing_package_is_named(client, table, monkeypatch):
    for package in ("s3fs", "gcsfs", "fsspec"):
        monkeypatch.setitem(sys.modules, package, None)
    for scheme, packages in (("memory", "fsspec"), ("s3", "fsspec s3fs"), ("gs", "fsspec gcsfs")):
        with pytest.raises(RuntimeError, match=f"`pip install {packages}`"):
            client.save_async(f"{scheme}://bucket/run")


def test_shards_do_not_serve_a_url():
    with pytest.raises(ValueError, match=r"local folder.*client\.restore"):
        embank.LocalCluster(checkpoint="memory://bucket/run")
