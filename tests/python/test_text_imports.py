"""Importing CSV, TSV and plain matrices, as pandas, NumPy and people write them."""

import csv
import io
import json
import subprocess
import tarfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from embank._command import BINARY

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

WORDS = ["the", "a,b", '"', 'say "hi"', "#", "null", "new york", "1990", "a;b", "Straße", "# 1"]
ROWS = np.random.default_rng(7).normal(size=(len(WORDS), 4)).astype(np.float32)
FRAME = pd.DataFrame(ROWS, index=WORDS)
NAMED = FRAME.set_axis(list("xyzt"), axis=1)
SEPARATORS = pytest.mark.parametrize("sep", [",", "\t", ";", "|", " "])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "input"


@pytest.fixture
def load(client, path):
    """The rows and the words of some text, or of what is at `path`."""

    def load(text=None, **options):
        if text is not None:
            path.write_bytes(text.encode())
        table, words = client.import_table("v", path, replace=True, **options)
        return table[:].tolist(), words

    return load


WRITERS = {
    "plain": lambda **how: FRAME.to_csv(**how),
    "a named index": lambda **how: FRAME.to_csv(index_label="word", **how),
    "an index of any name": lambda **how: FRAME.to_csv(index_label="vocab", **how),
    "no name for the index": lambda **how: FRAME.to_csv(index_label=False, **how),
    "named columns": lambda **how: NAMED.to_csv(**how),
    "a column of words": lambda **how: NAMED.reset_index().to_csv(index=False, **how),
    "all quoted": lambda **how: FRAME.to_csv(quoting=csv.QUOTE_ALL, **how),
    "text quoted": lambda **how: NAMED.to_csv(quoting=csv.QUOTE_NONNUMERIC, **how),
    "crlf": lambda **how: FRAME.to_csv(lineterminator="\r\n", **how),
}


@SEPARATORS
@pytest.mark.parametrize("writer", WRITERS)
def test_it_reads_what_pandas_writes(load, writer, sep):
    assert load(WRITERS[writer](sep=sep)) == (ROWS.tolist(), WORDS)


@pytest.mark.parametrize("sep", ",\t;")
def test_a_header_words_and_row_numbers_may_each_be_there_or_not(load, sep):
    assert load(FRAME.to_csv(sep=sep, header=False)) == (ROWS.tolist(), WORDS)
    assert load(FRAME.reset_index().to_csv(sep=sep)) == (ROWS.tolist(), WORDS)
    assert load(FRAME.to_csv(sep=sep, decimal=",")) == (ROWS.tolist(), WORDS)
    for frame, header in [(FRAME, True), (NAMED, True), (FRAME, False)]:
        assert load(frame.to_csv(sep=sep, header=header, index=False)) == (ROWS.tolist(), None)


@pytest.mark.parametrize("sep", ",\t")
def test_a_tokenizers_words_keep_their_white_space(load, sep):
    tokens = ["the", " the", "the ", "\n", "\n\n", "\t", " ", "a\r\nb", '"\n', "", ",\n,"]
    assert load(FRAME.set_axis(tokens).to_csv(sep=sep)) == (ROWS.tolist(), tokens)


def test_it_reads_what_arrow_writes(load, path):
    pyarrow.csv.write_csv(pa.Table.from_pandas(NAMED.reset_index()), path)
    assert load() == (ROWS.tolist(), WORDS)


@pytest.mark.parametrize("delimiter", [" ", ",", "\t", ", "])
@pytest.mark.parametrize(
    "how",
    [
        {},
        {"fmt": "%16.9g"},
        {"header": "x y z t\n0 1 2 3", "footer": "the end"},
        {"header": "0,1,2,3"},
    ],
    ids=str,
)
def test_it_reads_what_savetxt_writes(load, path, delimiter, how):
    for rows in (ROWS, ROWS[:1], ROWS[:, :1], ROWS[:, :2]):
        np.savetxt(path, rows, delimiter=delimiter, **how)
        assert load() == (rows.tolist(), None)


def test_it_reads_what_the_projector_writes(client, tmp_path):
    from torch.utils.tensorboard._embedding import make_mat

    make_mat(ROWS, str(tmp_path))
    table, words = client.import_table("v", tmp_path / "tensors.tsv")
    assert (table[:].tolist(), words) == (ROWS.tolist(), None)


TWO = [[0.5, 1.5], [2.5, 3.5]]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("word x y\ncat 0.5 1.5\ndog 2.5 3.5\n", ["cat", "dog"]),
        ("\ufeffsep=;\r\n;x;y;\r\ncat;0,5;1,5;\r\n;;;\r\ndog;2,5;3,5;\r\n;;;\r\n", ["cat", "dog"]),
        ("cat , 0.5, 1.5\ndog, 2.5, 3.5\n", ["cat", "dog"]),
        ("user 1\t0.5\t1.5\nuser 2\t2.5\t3.5\n", ["user 1", "user 2"]),
        ("cat 0.5\t1.5\ndog 2.5\t3.5\n", ["cat", "dog"]),
        ('"V1" "V2"\n"1" 0.5 1.5\n"2" 2.5 3.5\n', ["1", "2"]),
        ('" 0.5 1.5\n"dog" 2.5 3.5\n', ['"', '"dog"']),
        ('"\t0.5\t1.5\n""\t2.5\t3.5\n', ['"', '""']),
        ('",0.5,1.5\n5",2.5,3.5\n', ['"', '5"']),
        ("# 0.5 1.5\n#tag 2.5 3.5\n", ["#", "#tag"]),
        ("# my vectors\ncat 0.5 1.5\n, 2.5 3.5\n", ["cat", ","]),
        ("{ 0.5 1.5\nPAR1 2.5 3.5\n", ["{", "PAR1"]),
        ("70 0.5 1.5\n5 2.5 3.5\n", ["70", "5"]),
        (",id,0,1\n0,70,0.5,1.5\n1,5,2.5,3.5\n", ["70", "5"]),
        ("0.5 1.5\n2.5 3.5\n", None),
        ("2 2\n0.5 1.5\n2.5 3.5\n", None),
        ("0 1\n0.5 1.5\n2.5 3.5\n", None),
    ],
)
def test_other_text_that_people_have(load, text, words):
    assert load(text) == (TWO, words)


def test_integer_vectors_lose_no_column(load, path):
    rows = np.random.default_rng(0).integers(2, 99, (5, 3))
    for columns in (rows, rows[:, :2]):
        np.savetxt(path, columns, fmt="%d")
        with pytest.raises(ValueError, match=r"first column is ambiguous.*has_words=False"):
            load()
        assert load(has_words=False) == (columns.tolist(), None)
    np.savetxt(path, rows, fmt="%d")
    assert load(has_words=True) == (rows[:, 1:].tolist(), [str(i) for i in rows[:, 0]])
    frame = pd.DataFrame(rows)
    assert load(frame.to_csv()) == (rows.tolist(), list("01234"))
    assert load(frame.add_prefix("d").to_csv(index=False)) == (rows.tolist(), None)
    assert load(frame.to_csv(index=False), header=True) == (rows.tolist(), None)
    assert load("2 3\n4 5 6\n7 8 9\n") == ([[4, 5, 6], [7, 8, 9]], None)


@pytest.mark.parametrize("columns", [[2, 3, 4, 5], [0, 1, 3, 4], [1, 3, 6, 47], [9, 2, 5, 0]])
def test_picked_columns_do_not_become_a_row(load, columns):
    frame = FRAME.set_axis(columns, axis=1)
    in_order = columns == sorted(columns)
    clear = [{}, {"index_label": "word"}, {"index_label": "userId"}]
    for how in clear if in_order else []:
        assert load(frame.to_csv(**how)) == (ROWS.tolist(), WORDS)
    for how in [{"index": False}, {"index_label": "vocab"}] if in_order else clear:
        with pytest.raises(ValueError, match=r"line 1 is ambiguous.*header=True"):
            load(frame.to_csv(**how))
        assert load(header=True)[0] == ROWS.tolist()


@pytest.mark.parametrize("text", ["0,1,2,id\n0.5,1.5,2.5,7\n", "user,item,0,1\n3,7,0.5,1.5\n"])
def test_a_header_of_names_and_numbers_names_the_option(load, text):
    with pytest.raises(ValueError, match=r"line 1 is ambiguous.*header=True"):
        load(text)
    with pytest.warns(match="named unlike the others"):
        assert len(load(header=True)[0]) == 1


@pytest.mark.parametrize("sep", ", \t")
def test_a_first_row_that_looks_like_a_comment_is_not_dropped(load, sep):
    with pytest.raises(ValueError, match=r"line 1 is ambiguous.*header=True"):
        load("# b,1,4\nc,5,6\nd e,7,9\n".replace(",", sep))
    assert load(header=False) == ([[1, 4], [5, 6], [7, 9]], ["# b", "c", "d e"])
    assert load("# b,1,4\nc,5,6\n".replace(",", sep), header=True) == ([[5, 6]], ["c"])
    assert load("# 0,1\n0.5,1.5\n2.5,3.5\n".replace(",", sep), header=False) == (TWO, None)


def test_row_numbers_are_not_taken_for_a_column_of_ids(client, path):
    def load(frame, **how):
        frame.to_csv(path, **how)
        return client.import_table("v", path, words_are_ids=True, replace=True)[0]

    frame = pd.DataFrame({"uid": [70, 5], "x": [0.5, 2.5], "y": [1.5, 3.5]})
    for given in (frame, frame.set_axis([8, 3])):
        assert load(given)[[70, 5]].tolist() == TWO
    for given in (frame[["x", "y", "uid"]], frame.astype(float)):
        with pytest.raises(ValueError, match=r'IDs are ambiguous.*column "uid"'):
            load(given)
    assert load(frame.astype(float), index=False)[[70, 5]].tolist() == TWO
    assert load(frame[["x", "y"]])[[0, 1]].tolist() == TWO


def test_an_option_settles_a_first_line_that_may_be_a_row(load):
    with pytest.raises(ValueError, match=r"line 1 is ambiguous.*header=True or False"):
        load("a 0 1 2\nb 3 4 5\n")
    assert load(header=True) == ([[3, 4, 5]], ["b"])
    assert load(header=False) == ([[0, 1, 2], [3, 4, 5]], ["a", "b"])
    assert load("My word vectors today\ncat,0.5,1.5\ndog,2.5,3.5\n", header=True)[0] == TWO
    assert load("# x y\n0.5 1.5\n2.5 3.5\n", header=True)[0] == TWO
    with pytest.raises(TypeError, match="header must be True, False or None, not 0"):
        load(header=0)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("w,x,y\ncat,,1.5\ndog,2.5,3.5\n", "line 2: number 1 is missing"),
        ("w,x,y\ncat,0.5,\ndog,2.5,3.5\n", 'line 2: "cat" has 1 number, not 2'),
        ("w,x,y\ncat,0.5,1.5\ndog,2.5,3.5,4\n", 'line 3: "dog" has 3 numbers, not 2'),
        ("cat,NA,NA\ndog,2.5,3.5\n", "line 1: "),
        ("cat,0.5,1.5\na,b,2.5,3.5\nc,1,2\n", 'line 2: "b" is not a number.*needs quotes'),
        ('cat,0.5,1.5\ndog,2.5,3.5\n"a\nb,1,2\n', "line 3: a quote is never closed"),
        ("0.125 1\n0.375 2\nx 3\n", 'line 3: "x" is not a number'),
        ("0.125 1\n0.375 nan\n", "line 2: number 2 is NaN"),
        ("Title\n\nw,x,y\ncat,0.5,1.5\ndog,2.5,3.5\n", 'line 1: "Title" is neither a row nor'),
        ("cat,0.125 0.5\ndog,0.375 0.5\n", "the same separator"),
        ("0 0.5 1.5\n0 2.5 3.5\n", "first column is ambiguous"),
        ("250.1 0.1234\n401.9 0.5678\n", "first column is ambiguous"),
        ("3 3\n0.5 1.5 2.5\n", "promises 3 rows of 3 numbers, but it has 1 of 3"),
        ("x,y,w\n0.5,1.5,cat\n", 'line 2: "cat" in column 3 is not a number; the words must'),
        (",0.0,1.0\ncat,0.5,1.5\n", "line 1 is ambiguous"),
        ("word,x,y\n", 'line 1 is "word,x,y"'),
    ],
)
def test_a_mistake_is_named(client, load, text, problem):
    with pytest.raises(ValueError, match=problem):
        load(text)
    assert client.tables() == []


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("cat 0.5 1.5\ndog oops 2.5 3.5\n", 'stray word, such as "dog oops" at line 2'),
        ("2 2\ncat 0.5 1.5\ndog\toops\t2.5\t3.5\n", "stray word"),
        ("cat 0.5 1.5\nant 0.125 0.375 dog 2.5 3.5\n", "as if rows had run together"),
        ("id,0,1,label\ncat,0.5,1.5,1\n", 'column "label" is named unlike the others'),
    ],
)
def test_what_is_doubtful_gets_a_warning(load, text, warning):
    with pytest.warns(UserWarning, match=warning):
        load(text)


@pytest.mark.parametrize(
    ("name", "format"), [("out.vec", None), ("out.bin", None), ("out", "glove")]
)
def test_a_table_of_any_key_survives_a_file_with_words(client, tmp_path, name, format):
    ids = [70, 5, -3, 2**63 - 1]
    table = client.create_table("t", None, 4)
    table[ids] = ROWS[:4]
    table.export(tmp_path / name, format=format)
    back, words = client.import_table("back", tmp_path / name, words_are_ids=True)
    assert (back.rows, back.stored_rows, words) == (None, 4, None)
    assert_array_equal(back[ids], ROWS[:4])


def test_words_that_are_ids_must_be_exact(client, path):
    def load(text, **options):
        if text:
            path.write_text(text)
        return client.import_table("v", path, words_are_ids=True, replace=True, **options)[0]

    np.savetxt(path, [[70, 0.5, 1.5], [5, 2.5, 3.5]])
    assert load(None)[[70, 5]].tolist() == TWO
    assert load(f"id,x,y\n{2**64 - 1},1,2\n")[2**64 - 1].tolist() == [1, 2]
    with pytest.warns(UserWarning, match='replaced the earlier row of that ID, such as "07"'):
        assert load("7 1 2\n07 3 4\n")[7].tolist() == [3, 4]
    for word in ["</s>", "1.5", "1.23457E+11", str(2**64)]:
        with pytest.raises(ValueError, match=r"line 2: .* is no ID"):
            load(f"1 0.5\n{word} 0.5\n")
    with pytest.raises(ValueError, match="none can be reserved"):
        load("1 0.5\n", reserved_rows=1)
    with path.open("wb") as file:
        np.save(file, ROWS)
    with pytest.raises(ValueError, match="it has no words"):
        load(None)


def write_tar(path, mode, format):
    with tarfile.open(path, mode, format=format) as archive:
        entry = tarfile.TarInfo("v.vec")
        entry.size = 12
        archive.addfile(entry, io.BytesIO(b"cat 0.5 1.5\n"))


@pytest.mark.parametrize(
    ("write", "kind"),
    [
        (lambda path: write_tar(path, "w:gz", tarfile.PAX_FORMAT), "a tar archive"),
        (lambda path: write_tar(path, "w", tarfile.GNU_FORMAT), "a tar archive"),
        (lambda path: pq.write_table(pa.table(NAMED), path), "a Parquet file"),
        (lambda path: pyarrow.feather.write_feather(pa.table(NAMED), path), "Feather file"),
        (lambda path: NAMED.to_json(path), "it is JSON"),
    ],
)
def test_other_formats_are_refused_as_what_they_are(load, path, write, kind):
    write(path)
    with pytest.raises(ValueError, match=kind):
        load()


def test_the_command_has_the_same_options(cluster, client, path):
    def run(*arguments):
        line = [BINARY, *arguments, "--table", "v", "--json", "--cluster", cluster.addresses[0]]
        return subprocess.run(line, capture_output=True, text=True)

    path.write_text("0,1,2\n7,8,9\n")
    assert "--header or --no-header" in run("import", path).stderr
    assert "--no-words" in run("import", path, "--no-header").stderr
    assert run("import", path, "--header", "--no-header").returncode == 2
    for flags, shape in [
        ("--no-header --has-words", [2, 2]),
        ("--header --words-are-ids", [None, 2]),
        ("--header --no-words", [1, 3]),
    ]:
        report = json.loads(run("import", path, "--replace", *flags.split()).stdout)
        assert [report["rows"], report["dim"]] == shape
    assert client.table("v")[0].tolist() == [7, 8, 9]
