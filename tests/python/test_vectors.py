"""Import and export, against what NumPy, gensim and safetensors write and read."""

import errno
import gzip
import io
import json
import os
import pty
import signal
import struct
import subprocess

import numpy as np
import pytest
import safetensors.numpy
from gensim.models import KeyedVectors

import embank
from conftest import output_of, python
from embank._command import BINARY

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

WORDS = ["the", "Straße", "1990", "3.5", "nan", ".\u00a0.\u00a0.", "日本", "caf\udce9", ","]
ROWS = np.random.default_rng(7).normal(size=(len(WORDS), 5)).astype(np.float32)


def raw(word):
    return word.encode(errors="surrogateescape")


def text(words=WORDS, rows=ROWS, header=True, between=" ", end="\n", number=str):
    lines = [between.join(map(str, rows.shape))] if header else []
    lines += [between.join([w, *map(number, row)]) for w, row in zip(words, rows, strict=True)]
    return raw("".join(line + end for line in lines))


def binary(words=WORDS, rows=ROWS, end=b"\n"):
    body = (raw(w) + b" " + row.tobytes() + end for w, row in zip(words, rows, strict=True))
    return b"%d %d\n" % rows.shape + b"".join(body)


def npy(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


def npy_header(shape):
    file = io.BytesIO()
    header = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)
    return file.getvalue()


def tensor_header(shape, length=0):
    entry = {"dtype": "F32", "shape": shape, "data_offsets": [0, 4 * shape[0] * shape[1]]}
    header = json.dumps({"w": entry}).encode().ljust(length)
    return struct.pack("<Q", len(header)) + header


def assert_same_bits(actual, expected):
    np.testing.assert_array_equal(actual.view("u4"), np.asarray(expected, "f4").view("u4"))


@pytest.fixture
def load(client, tmp_path):
    """Imports bytes, from a file whose name says nothing."""

    def load(content, **options):
        (tmp_path / "input").write_bytes(content)
        return client.import_table("v", tmp_path / "input", **{"replace": True, **options})

    return load


@pytest.fixture
def command(cluster, tmp_path):
    def start(*arguments, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        line = [BINARY, *arguments, "--cluster", cluster.addresses[0]]
        return subprocess.Popen(line, cwd=tmp_path, text=True, **pipes)

    return start


def memory_used(command):
    shards = json.loads(output_of(command("status", "--json")))["shards"]
    return sum(shard["memory_used"] for shard in shards)


SPELLINGS = {
    "clean": lambda header: text(header=header),
    "crlf": lambda header: text(header=header, end="\r\n"),
    "cr": lambda header: text(header=header, end="\r"),
    "byte-order mark": lambda header: b"\xef\xbb\xbf" + text(header=header),
    "tabs": lambda header: text(header=header, between="\t"),
    "two spaces": lambda header: text(header=header, between="  "),
    "trailing spaces": lambda header: text(header=header, end=" \t \r\n"),
    "blank lines": lambda header: b"\n \n" + text(header=header, end="\n\n \r\n"),
    "no final newline": lambda header: text(header=header)[:-1],
    "exponents": lambda header: text(header=header, number="{:+.9E}".format),
    "a Swedish locale": lambda header: text(
        header=header, number=lambda x: str(x).replace(".", ",").replace("-", "\u2212")
    ),
    "gzipped": lambda header: gzip.compress(text(header=header)),
    "gzipped in parts": lambda header: b"".join(
        map(gzip.compress, text(header=header).splitlines(keepends=True))
    ),
}


@pytest.mark.parametrize("header", [True, False], ids=["word2vec", "glove"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_text_as_people_have_it_gives_the_same_table(load, spelling, header):
    table, words = load(SPELLINGS[spelling](header))
    assert words == WORDS
    assert_same_bits(table[:], ROWS)


@pytest.mark.parametrize("header", [True, False], ids=["word2vec", "glove"])
def test_words_may_hold_spaces_or_be_blank(load, header):
    odd = ["new york", ". . .", "at  a@b.org", "", " ", "\u00a0", "to infinity", "1e5", "-"]
    table, words = load(text(odd, header=header))
    assert words == odd
    assert_same_bits(table[:], ROWS)


def test_a_word_that_ends_in_a_number_is_kept_with_a_warning(load):
    odd = ["route 66", *WORDS[1:-1], "web 2.0"]
    with pytest.warns(UserWarning, match='2 words ended in a space and a number.*"route 66" at li'):
        table, words = load(text(odd, header=False))
    assert words == odd
    assert_same_bits(table[:], ROWS)
    users = [f"user {i}" for i in range(len(ROWS))]
    with pytest.warns(UserWarning, match="9 words ended"):
        assert load(text(users))[1] == users


@pytest.mark.parametrize("end", [b"", b"\n"], ids=["gensim", "c"])
@pytest.mark.parametrize("dim", [1, 2, 50])
def test_binary_rows_may_hold_any_bytes(load, end, dim):
    bits = np.random.default_rng(dim).integers(2**32, size=(3000, dim), dtype=np.uint32)
    rows = np.nan_to_num(bits.view(np.float32))
    rows[0], rows[1, 0] = 0.7, np.frombuffer(b"\n5 \n", np.float32)[0]  # 0.7 is "333?".
    expected = WORDS + [f"w{i}" for i in range(len(WORDS), 3000)]
    table, words = load(binary(expected, rows, end))
    assert words == expected
    assert_same_bits(table[:], rows)


@pytest.mark.parametrize("end", [b"", b"\n"], ids=["gensim", "c"])
def test_binary_words_may_hold_spaces(load, end):
    phrases = ["new york {}", "{} b", "x{} abc", "plain{}", "{} is a café", "{} 1234567"]
    expected = [phrases[i % 6].format(i) for i in range(601)]
    rows = np.random.default_rng(1).normal(size=(601, 100)).astype(np.float32)
    table, words = load(binary(expected, rows, end))
    assert words == expected
    assert_same_bits(table[:], rows)


@pytest.mark.parametrize("options", [{"binary": True}, {}, {"write_header": False}], ids=str)
def test_it_reads_what_gensim_writes(client, tmp_path, options):
    vectors = KeyedVectors(5)
    vectors.add_vectors(WORDS[:7], ROWS[:7])
    vectors.save_word2vec_format(tmp_path / "vectors.gz", **options)
    table, words = client.import_table("v", tmp_path / "vectors.gz")
    assert words == WORDS[:7]
    assert_same_bits(table[:], ROWS[:7])


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f2", ">f2", "<f4", ">f4", "<f8", ">f8", "i1", ">i4"])
def test_npy_of_any_type_order_and_version(load, dtype, order):
    array = np.random.default_rng(2).normal(0, 20, (7, 3)).astype(dtype, order=order)
    for content in [npy(array, (1, 0)), npy(array, (2, 0)), gzip.compress(npy(array, (3, 0)))]:
        table, words = load(content)
        assert words is None
        assert_same_bits(table[:], array)


def test_every_finite_half_precision_number_is_exact(load):
    halves = np.nan_to_num(np.arange(2**16, dtype=np.uint16).view(np.float16)).reshape(-1, 64)
    assert_same_bits(load(npy(halves))[0][:], halves)
    bits = np.nan_to_num((np.arange(2**16, dtype="u4") << 16).view("f4"), posinf=0, neginf=0)
    content = safetensors.numpy.save({"w": (bits.view("u4") >> 16).astype("u2").reshape(-1, 64)})
    size = struct.unpack_from("<Q", content)[0]
    header = content[8 : 8 + size].replace(b"U16", b"BF16")
    content = struct.pack("<Q", len(header)) + header + content[8 + size :]
    for dtype in ["float32", "bfloat16"]:
        assert_same_bits(load(content, dtype=dtype)[0][:].ravel(), bits)


def test_a_tensor_is_picked_by_name_or_for_being_the_only_matrix(load):
    big = np.random.default_rng(3).normal(size=(90_000, 2))
    tensors = {"bias": ROWS[0], "tokens": ROWS}
    assert_same_bits(load(safetensors.numpy.save(tensors))[0][:], ROWS)
    content = safetensors.numpy.save({**tensors, "big": big, "half": ROWS.astype("f2")})
    for packed in [content, gzip.compress(content, 1)]:
        assert_same_bits(load(packed, tensor="big")[0][:], big)
        assert_same_bits(load(packed, tensor="half")[0][:], ROWS.astype("f2"))
    listed = (
        r'--tensor.*\n  "big" \(90000, 2\) F64\n  "half" \(9, 5\) F16\n  "tokens" \(9, 5\) F32$'
    )
    for tensor, problem in [
        (None, "several.*" + listed),
        ("token", 'no tensor "token".*' + listed),
    ]:
        with pytest.raises(ValueError, match=problem):
            load(content, tensor=tensor)
    with pytest.raises(ValueError, match=r"shape \(5\) is not a matrix"):
        load(content, tensor="bias")


def test_a_safetensors_header_may_start_like_gzip_or_a_pickle(load):
    for length in [0x8B1F, 0x0280]:
        assert_same_bits(load(tensor_header([9, 5], length) + ROWS.tobytes())[0][:], ROWS)


NAN = np.where(np.arange(45).reshape(9, 5) == 38, np.float32("nan"), ROWS)
REFUSED = {
    b"": "it is empty",
    b"3 2\na 1.5 2.5\n": "line 2: its header promises 3 rows, but it ends after 1",
    b"1 2\na 1 2\nb 3 4\n": "line 3: more follows the 1 row that",
    b"2 3\na 1 2 3\n\nb 1 2": 'line 4: "b" has 2 numbers, not 3',
    b"2 3\n\xc3\xa9 1\n\xc3\xa8 1 2 3\n": 'line 2: "é" has 1 number, not 3',
    b"a 1 2\r\n7 1\r\nc 1 2\r\n": 'line 2: "7" has 1 number, not 2',
    b"a 1 2\nb 0.1234 1 2\nc 1 2\n": "line 2: it has 3 numbers, not 2",
    b"2 2\na 1 2 3\nb 4 5 6\n": 'a row has 2 numbers, but all have more, such as "a 1" at line 2',
    b"2 2\na 0.1 x\n\xc3\xa9 0.1 0.2\n": 'line 2: "x" is not a number',
    b"a 0.5 1.5\nb 1,234 2\n": "line 2: its numbers have both points and commas",
    b"a 1 2\nb 1 1e39\n": 'line 2: number 2 of "b" is infinite, or too large',
    b"a 1e-999 2\nb -1e999 1\n": 'line 2: number 1 of "b" is infinite',
    b"cat:0.1:0.2\n": 'or a word and then numbers.*line 1 is "cat:0.1:0.2"',
    raw("1 2\n" + "日" * 30): 'line 2: "日{26}"... has 0 numbers',
    b"0 300\n": "line 1: it has no rows",
    b"1 70000\n": "line 1: its rows have 70000 numbers",
    text(rows=NAN): 'line 9: number 4 of "caf.xe9" is NaN',
    binary(rows=NAN): "row 7: number 4 of .* is NaN",
    binary()[:-3]: "row 8: its header promises 9 rows, but it ends after 8",
    text().decode(errors="replace").encode("utf-16"): "UTF-16",
    gzip.compress(text(), mtime=0)[:-9]: "gzip data is cut short",
    gzip.compress(npy(ROWS), mtime=0)[:-8] + bytes(8): "gzip data is damaged",
    npy(NAN): "row 7, column 3 is NaN",
    npy(np.asfortranarray(NAN)): "row 7, column 3 is NaN",
    npy(np.array([[1e300]])): "row 0, column 0 is infinite, or too large",
    npy(ROWS)[:-1]: "promises 9 rows of 5 numbers",
    npy(np.array([[{}, None]])): "pickled Python objects",
    npy(ROWS[0]): r"shape \(5\) is not a matrix",
    npy(ROWS[None]): r"shape \(1, 9, 5\) is not a matrix",
    npy(ROWS[:0]): "no rows",
    npy(ROWS.astype("c8")): 'dtype "c8"',
    npy(np.zeros((2, 2), "f4,f4")): "named fields",
    b"\x80\x04\x95\x00": "pickle",
    b"PK\3\4": "zip archive",
    safetensors.numpy.save({"w": NAN}): "row 7, column 3 is NaN",
    safetensors.numpy.save({"w": ROWS})[:-1]: "promises 9 rows of 5 numbers",
    safetensors.numpy.save({"w": ROWS[None]}): "no tensor that is a matrix.*\n.*1, 9, 5",
    b"10000000000 300\na" + b" 0.5" * 300: "line 1: .* promises 10000000000 rows .* 5.5 TiB",
    gzip.compress(b"10000000000 300\n", mtime=0): "line 1: .* promises 10000000000 rows",
    b"9" * 30 + b" 300\n": "line 1: its header promises",
    npy_header((2**40, 4)): "take at least 16 TiB, but only 0 B follow",
    npy_header((2**62, 2**16)): "its header promises",
    tensor_header([2**40, 4]): "take at least 16 TiB",
    struct.pack("<Q", 2**42) + b"{}": "header claims to be 4 TiB",
}


@pytest.mark.parametrize(("content", "problem"), REFUSED.items(), ids=range(len(REFUSED)))
def test_what_cannot_be_right_is_refused_and_leaves_no_table(
    client, load, tmp_path, content, problem
):
    with pytest.raises(ValueError, match=problem) as refusal:
        load(content)
    assert str(refusal.value).startswith(f'"{tmp_path}/input": ')
    assert client.tables() == []


@pytest.mark.parametrize("grow", [False, True])
def test_a_late_failure_frees_the_memory_and_keeps_the_older_table(client, load, command, grow):
    older, _ = load(text())
    before = memory_used(command)
    rows = np.ones((3000, 1000), np.float32)
    rows[-1, -1] = np.inf
    with pytest.raises(ValueError, match="row 2999, column 999 is infinite"):
        load(npy(rows), grow=grow)
    assert memory_used(command) == before
    assert_same_bits(older[:], ROWS)
    with pytest.raises(embank.AlreadyExistsError):
        load(text(), replace=False)


def test_repeated_words_get_a_warning_and_keep_their_rows(load):
    again = ["a", "b", "a", "c", "b", "a", "d", "e", "f"]
    with pytest.warns(UserWarning, match='3 words came again .* "a" at line 4'):
        table, words = load(text(again))
    assert words == again
    assert_same_bits(table[:], ROWS)


@pytest.mark.parametrize("grow", [False, True])
def test_reserved_rows_are_zeros_that_train_and_are_left_out_again(load, tmp_path, grow):
    table, words = load(text(), reserved_rows=2, grow=grow, optimizer=embank.SGD(lr=0.5))
    assert (table.shape, table.step, table.stored_rows) == ((11, 5), 0, 9 if grow else 11)
    table.update([1], np.ones((1, 5)))
    assert_same_bits(table[:], [[0] * 5, [-0.5] * 5, *ROWS])
    table.export(tmp_path / "out.bin", words, reserved_rows=2)
    assert (tmp_path / "out.bin").read_bytes() == binary()
    with pytest.raises(ValueError, match="9 words for 11 rows; reserved_rows"):
        table.export(tmp_path / "out.bin", words)


def read_back(path, format=None):
    """By the library that the file is for."""
    content = path.read_bytes()
    content = gzip.decompress(content) if path.suffix == ".gz" else content
    if ".npy" in path.suffixes:
        return None, np.load(io.BytesIO(content))
    if ".safetensors" in path.suffixes:
        tensors = safetensors.numpy.load(content)
        return tensors.get("ids"), tensors["weights"]
    options = {"binary": ".bin" in path.suffixes, "no_header": format == "glove"}
    found = KeyedVectors.load_word2vec_format(path, unicode_errors="surrogateescape", **options)
    return found.index_to_key, found.vectors


@pytest.mark.parametrize("gz", ["", ".gz"])
@pytest.mark.parametrize("ending", [".npy", ".safetensors", ".txt", ".vec", ".bin", ".glove"])
def test_the_libraries_read_what_is_exported_with_the_same_bits(client, tmp_path, ending, gz):
    bits = np.random.default_rng(4).integers(2**32, size=(9, 200), dtype=np.uint32)
    rows = np.nan_to_num(bits.view(np.float32))
    rows[0, :4] = [0, -0.0, 1e-45, 3]
    rows.view("u4")[0, 4] = 0x15AE43FD  # Its shortest text is misread through a double.
    table = client.create_table("t", 9, 200, grow=bool(gz))
    table[:] = rows
    path, format = tmp_path / f"out{ending}{gz}", "glove" if ending == ".glove" else None
    words = None if ending in [".npy", ".safetensors"] else WORDS
    table.export(path, words, format=format)
    again, words_again = client.import_table("again", path)
    for found_words, found in [read_back(path, format), (words_again, again[:])]:
        assert found_words == words
        assert_same_bits(found, rows)


def test_rows_of_one_whole_number_are_not_taken_for_a_header(client, tmp_path):
    table = client.create_table("t", 2, 1, init=embank.Constant(1))
    table.export(tmp_path / "out", format="glove")
    assert client.import_table("again", tmp_path / "out")[1] == ["0", "1"]


@pytest.mark.parametrize("order", "CF")
def test_a_table_of_several_batches_goes_in_and_out(load, tmp_path, order):
    rows = np.random.default_rng(5).random((40_001, 70), np.float32)
    load(npy(np.asarray(rows, order=order)))[0].export(tmp_path / "out.npy")
    assert_same_bits(np.load(tmp_path / "out.npy"), rows)


def test_lines_are_counted_through_a_large_file(load):
    rows = np.random.default_rng(6).integers(-99, 99, (70_000, 2))
    content = text([f"w{i}" for i in range(len(rows))], rows, header=False, end="\r\n")
    table, words = load(content)
    assert words[-1] == "w69999"
    assert_same_bits(table[:], rows)
    with pytest.raises(ValueError, match='line 70001: "last" has 1 number, not 2'):
        load(content + b"last 1")


def test_the_widest_table_goes_out_and_in_as_text(client, load, tmp_path):
    rows = np.random.default_rng(8).normal(size=(2, 65_536)).astype(np.float32)
    load(npy(rows))[0].export(tmp_path / "out.txt")
    assert_same_bits(client.import_table("again", tmp_path / "out.txt")[0][:], rows)


def test_export_is_exact_whatever_the_wire_carries(cluster, load, tmp_path):
    (tmp_path / "in.npy").write_bytes(npy(ROWS))
    with embank.connect(cluster.addresses, wire_dtype="bfloat16") as narrow:
        table, _ = narrow.import_table("v", tmp_path / "in.npy", grow=True)
        table.export(tmp_path / "out.npy")
        table.export(tmp_path / "out.safetensors", stored_only=True)
    assert_same_bits(np.load(tmp_path / "out.npy"), ROWS)
    ids, rows = read_back(tmp_path / "out.safetensors")
    assert_same_bits(rows, ROWS[ids])


@pytest.mark.parametrize("rows", [None, 2**40])
def test_stored_rows_go_out_with_their_ids(client, tmp_path, rows):
    ids = np.arange(9) * 10**11 - (0 if rows else 5)
    table = client.create_table("t", rows, 5, grow=True)
    table[ids] = ROWS
    for name in ["out.safetensors", "out.txt"]:
        table.export(tmp_path / name, stored_only=rows is not None)
        found_ids, found = read_back(tmp_path / name)
        found_ids = np.array([int(i) for i in found_ids])
        assert sorted(found_ids) == list(ids)
        assert_same_bits(found[np.argsort(found_ids)], ROWS)
    again, _ = client.import_table("again", tmp_path / "out.safetensors")
    assert (again.rows, again.stored_rows) == (None, 9)
    assert_same_bits(again[ids], ROWS)
    with pytest.raises(ValueError, match="no place for the rows' IDs"):
        table.export(tmp_path / "out.npy", stored_only=True)


def test_a_refused_export_leaves_the_older_file(load, tmp_path):
    table, _ = load(text())
    (tmp_path / "input").chmod(0o600)
    for words, format, problem in [
        (WORDS[1:], "glove", "8 words for 9 rows"),
        ([*WORDS, "more"], "glove", "too many words"),
        ([*WORDS[1:], "a\nb"], "word2vec", "row 8 holds a line break"),
        ([*WORDS[1:], "a b"], "word2vec-binary", "row 8 holds a space"),
        ([*WORDS[1:], "a "], "word2vec", "row 8 starts or ends with white space"),
        (WORDS, "npy", "no place for words"),
        (None, "csv", '"csv" is not a format'),
        (None, None, "does not end in .npy"),
    ]:
        with pytest.raises(ValueError, match=problem):
            table.export(tmp_path / "input", words, format=format)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [text()]
    table.export(tmp_path / "input", format="npy")
    assert (tmp_path / "input").stat().st_mode & 0o777 == 0o600


def test_the_systems_refusals_are_os_errors(cluster, client, table, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.npy"):
        client.import_table("v", tmp_path / "absent.npy")
    with pytest.raises(FileNotFoundError, match=r"absent/out\.npy"):
        table.export(tmp_path / "absent/out.npy")
    full_disk = """
        import embank, resource, sys
        table = embank.connect(sys.argv[1], transport="grpc").table("t")
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        try:
            table.export("out.npy")
        except OSError as error:
            print(error.errno)
    """
    assert int(output_of(python(full_disk, cluster.addresses[0], cwd=tmp_path))) == errno.EFBIG
    assert list(tmp_path.iterdir()) == []


def test_python_shows_a_bar_when_asked(load, tmp_path, capsys):
    load(text())
    assert capsys.readouterr().err == ""
    load(text(), progress=True)[0].export(tmp_path / "out.npy", progress=True)
    shown = capsys.readouterr().err
    assert "importing: 100%" in shown and "exporting: 100%" in shown


def test_the_command_takes_words_to_a_file_and_back(client, command, tmp_path):
    again = [*WORDS[:-1], "the"]
    (tmp_path / "in").write_bytes(text(again))
    flags = ["--table", "v", "--words", "words", "--reserved-rows", "2"]
    out, errors = command("import", "in", *flags, "--json", "--grow", "--lr", "0.25").communicate()
    assert json.loads(out).items() >= {"table": "v", "rows": 11, "stored_rows": 9}.items()
    assert 'warning: "in": 1 word came again' in errors
    assert client.table("v").spec.optimizer == embank.Adagrad(lr=0.25)
    words = (tmp_path / "words").read_bytes()
    assert words == raw("\n".join(again) + "\n")

    (tmp_path / "words").write_bytes(b"\xef\xbb\xbf" + words.replace(b"\n", b" \r\n") + b"\r\n")
    assert "exported" in output_of(command("export", "out.bin", *flags))
    assert (tmp_path / "out.bin").read_bytes() == binary(again)


def test_the_command_tells_failure_from_wrong_usage(client, table, command, tmp_path):
    (tmp_path / "in.txt").write_bytes(text(rows=NAN))
    for line, status, message in [
        ("import in.txt --table v --words words", 1, '"in.txt": line 9: '),
        ("import absent --table v", 1, "No such file"),
        ("import in.txt --table v --words in.txt", 2, "--words names the file of vectors"),
        ("export in.txt --table t --words in.txt", 2, "--words names the file of vectors"),
        ("export out.npy --table v", 1, 'no table "v"'),
        ("export out.csv --table t", 2, "give a format"),
    ]:
        process = command(*line.split())
        assert message in process.communicate()[1]
        assert process.returncode == status
    assert [path.name for path in tmp_path.iterdir()] == ["in.txt"]


def test_the_command_draws_a_bar_and_cleans_up_after_ctrl_c(client, command, tmp_path):
    before = memory_used(command)
    lines = gzip.compress(b"a 0.5\n" * 1_000_000, 1)
    (tmp_path / "in").write_bytes(gzip.compress(b"40000000 1\n") + lines * 40)
    screen, terminal = pty.openpty()
    process = command("import", "in", "--table", "v", "--words", "w", "--grow", stderr=terminal)
    os.close(terminal)
    shown = b""
    while b"s left" not in shown:
        shown += os.read(screen, 1000)
    assert b"importing [" in shown and client.tables() == []
    process.send_signal(signal.SIGINT)
    process.communicate()
    os.close(screen)
    assert process.returncode == 1
    assert memory_used(command) == before
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


def test_both_directions_stream(cluster, client, tmp_path):
    with (tmp_path / "in.npy").open("wb") as file:
        file.write(npy_header((200_000, 256)))
        file.truncate(file.tell() + 200_000 * 256 * 4)
    there_and_back = """
        import embank, pathlib, re, sys
        def peak():
            return int(re.search(r"VmHWM:(.*)kB", pathlib.Path("/proc/self/status").read_text())[1])
        client, before = embank.connect(sys.argv[1]), peak()
        client.import_table("v", "in.npy", optimizer=embank.SGD())[0].export("out.bin")
        print(peak() - before)
    """
    assert int(output_of(python(there_and_back, cluster.addresses[0], cwd=tmp_path))) < 60_000
    assert (tmp_path / "out.bin").stat().st_size > 200_000 * 256 * 4
    (tmp_path / "out.bin").unlink()
