"""Importing sharded models, arrays, DataFrames and Arrow batches."""

import json
import tracemalloc

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.numpy
import torch
from numpy.testing import assert_array_equal

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

WORDS = ["the", "null", "Straße"]
IDS = [70, 5, 2**62 + 1]
ROWS = np.arange(6, dtype=np.float32).reshape(3, 2) / 4
FRAME = pd.DataFrame(ROWS, columns=["x", "y"])


@pytest.fixture
def load(client):
    return lambda source, **options: client.import_table("v", source, replace=True, **options)


@pytest.fixture
def index(tmp_path):
    shards = {
        "model-00001-of-00002.safetensors": {"norm": ROWS[0], "head": ROWS[:2] + 1},
        "model-00002-of-00002.safetensors": {"embed": ROWS},
    }
    for name, tensors in shards.items():
        safetensors.numpy.save_file(tensors, tmp_path / name)
    files = {tensor: name for name, tensors in shards.items() for tensor in tensors}
    path = tmp_path / "model.safetensors.index.json"
    path.write_text(json.dumps({"metadata": {"total_size": 48}, "weight_map": files}, indent=2))
    return path


def test_it_reads_a_model_that_transformers_has_sharded(load, tmp_path):
    from transformers import BertConfig, BertModel

    sizes = {"hidden_size": 8, "num_attention_heads": 1, "intermediate_size": 8}
    model = BertModel(BertConfig(vocab_size=300, num_hidden_layers=1, **sizes))
    model.save_pretrained(tmp_path, max_shard_size="10KB")
    index = tmp_path / "model.safetensors.index.json"
    table, _ = load(index, tensor="embeddings.word_embeddings.weight")
    assert_array_equal(table[:], model.get_input_embeddings().weight.detach())


def test_an_index_lists_its_matrices_and_needs_only_one_file(load, index):
    for tensor in (None, "embd"):
        with pytest.raises(ValueError, match=r'--tensor.*\n  "embed" \(3, 2\) F32\n  "head"'):
            load(index, tensor=tensor)
    index.with_name("model-00001-of-00002.safetensors").unlink()
    assert_array_equal(load(index, tensor="embed")[0][:], ROWS)
    for tensor in (None, "head"):
        with pytest.raises(FileNotFoundError, match="model-00001-of-00002"):
            load(index, tensor=tensor)


def test_an_index_may_be_at_a_url(load, index):
    folder = f"memory://{index.parent.name}"
    for path in index.parent.iterdir():
        fsspec.filesystem("memory").pipe(f"{folder}/{path.name}", path.read_bytes())
    assert_array_equal(load(f"{folder}/{index.name}", tensor="embed")[0][:], ROWS)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ('{"weight_map": {"w": "../w.safetensors"}}', "no file of its folder"),
        ('{"weight_map": {"w": "/w.safetensors"}}', "no file of its folder"),
        ('{"weight_map": {"w": "pytorch_model-00001.bin"}}', "no .safetensors file"),
        ('{"weight_map": {"w": 1}}', "no valid index"),
        ('{"weight_map": {"w": ', "no valid index"),
        ('{"model_type": "bert"}', 'lacks the "weight_map"'),
    ],
)
def test_a_bad_index_is_explained(load, index, text, problem):
    index.write_text(text)
    with pytest.raises(ValueError, match=problem):
        load(index, tensor="w")


WITHOUT_WORDS = {
    "array": lambda: ROWS,
    "doubles by column": lambda: np.asfortranarray(ROWS, "f8"),
    "lists": ROWS.tolist,
    "parameter": lambda: torch.nn.Parameter(torch.tensor(ROWS).bfloat16()),
    "list of arrays": lambda: [ROWS[:1], ROWS[:0], ROWS[1:]],
    "generator": lambda: (ROWS[i : i + 1] for i in range(3)),
    "DataFrame": lambda: FRAME,
    "nullable": lambda: FRAME.astype("Float32"),
    "Series": lambda: pd.Series(list(ROWS)),
    "Arrow table": lambda: pa.table(FRAME),
    "Arrow column": lambda: pa.table({"v": list(ROWS)})["v"],
}


@pytest.mark.parametrize("form", WITHOUT_WORDS)
def test_rows_without_words(load, form):
    table, words = load(WITHOUT_WORDS[form](), reserved_rows=1)
    assert (table[:].tolist(), words) == ([[0, 0], *ROWS.tolist()], None)


FIXED = pa.FixedSizeListArray.from_arrays(ROWS.ravel(), 2)
WITH_WORDS = {
    "index": lambda words: FRAME.set_axis(words),
    "first column": lambda words: FRAME.assign(w=words)[["w", "x", "y"]],
    "shuffled index": lambda words: FRAME.assign(w=words)[["w", "x", "y"]].set_axis([9, 3, 4]),
    "vectors": lambda words: pd.DataFrame({"v": list(ROWS), "w": words}),
    "Arrow index": lambda words: pa.table(FRAME.set_axis(words)),
    "Arrow batch": lambda words: pa.record_batch({"w": words, "v": FIXED}),
    "Arrow batches": lambda words: pa.table({"w": words, "v": FIXED}).to_batches(2),
    "Arrow stream": lambda words: pa.table({"w": words, "v": ROWS.tolist()}).to_reader(2),
}


@pytest.mark.parametrize("form", WITH_WORDS)
def test_rows_with_words_or_ids(load, form):
    for given in (WORDS, IDS):
        table, words = load(WITH_WORDS[form](given))
        assert (table[:].tolist(), words) == (ROWS.tolist(), list(map(str, given)))
    for given in (IDS, list(map(str, IDS))):
        table, words = load(WITH_WORDS[form](given), words_are_ids=True)
        assert (table[IDS].tolist(), table.rows, words) == (ROWS.tolist(), None, None)


def test_parquet_npz_and_pt_come_through_their_libraries(load, tmp_path):
    FRAME.set_axis(WORDS).to_parquet(tmp_path / "v.parquet")
    table, words = load(pq.ParquetFile(tmp_path / "v.parquet").iter_batches(2))
    assert (table[:].tolist(), words) == (ROWS.tolist(), WORDS)
    np.savez(tmp_path / "v.npz", rows=ROWS, words=WORDS)
    assert_array_equal(load(np.load(tmp_path / "v.npz"), tensor="rows")[0][:], ROWS)
    with pytest.raises(ValueError, match="tensor=: 'rows', 'words'"):
        load(np.load(tmp_path / "v.npz"))
    torch.save(torch.nn.Embedding.from_pretrained(torch.tensor(ROWS)).state_dict(), tmp_path / "pt")
    assert_array_equal(load(torch.load(tmp_path / "pt"))[0][:], ROWS)


def test_row_numbers_are_not_taken_for_a_column_of_ids(load):
    frame = FRAME.assign(id=[70.0, 5, 9])[["id", "x", "y"]]
    for given in (frame, frame[["x", "y", "id"]], frame.set_axis([4, 2, 8])):
        with pytest.raises(ValueError, match="column 'id' is ambiguous"):
            load(given, words_are_ids=True)
    assert_array_equal(load(frame.astype({"id": int}), words_are_ids=True)[0][[70, 5, 9]], ROWS)
    assert load(frame.rename_axis("row"), words_are_ids=True)[0][0].tolist() == [70, 0, 0.25]


def test_a_missing_id_is_named(load):
    frame = FRAME.assign(id=pd.array([70, None, 9], "Int64"))[["id", "x", "y"]]
    for given in (frame, frame.set_index("id"), pa.table(frame)):
        with pytest.raises(ValueError, match="the ID of row 1 is missing"):
            load(given, words_are_ids=True)
    with pytest.raises(ValueError, match="the word of row 1"):
        load(frame)


@pytest.mark.parametrize("name", ["id", None])
def test_arrow_keeps_the_ids_of_a_range_index(load, name):
    arrow = pa.table(FRAME.set_axis(pd.RangeIndex(70, 100, 10, name=name)))
    assert arrow.column_names == ["x", "y"]
    for given in (arrow, arrow.to_batches(2), arrow.to_reader(1)):
        assert_array_equal(load(given, words_are_ids=True)[0][[70, 80, 90]], ROWS)
    assert load(arrow)[1] == ["70", "80", "90"]
    for given in (arrow.slice(1), pa.concat_tables([arrow, arrow])):
        with pytest.raises(ValueError, match="another number of rows"):
            load(given, words_are_ids=True)
    assert_array_equal(load(arrow.slice(1), has_words=False)[0][:], ROWS[1:])


def test_an_option_settles_a_column_of_integers(load):
    frame = pd.DataFrame({"id": [7, 9], "d0": [1, 2], "d1": [3, 4]})
    with pytest.raises(ValueError, match="column 'id' is ambiguous"):
        load(frame)
    assert load(frame, has_words=False)[0][0].tolist() == [7, 1, 3]
    assert load(frame, has_words=True)[1] == ["7", "9"]
    assert load(frame, words_are_ids=True)[0][9].tolist() == [2, 4]
    assert load(frame[["d0", "d1"]])[0][:].tolist() == [[1, 3], [2, 4]]
    assert load(FRAME, words_are_ids=True)[0].keys().tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        (None, "expected a path, an array"),
        (ROWS[0], r"shape \(2,\) is not a matrix's"),
        (ROWS[:0], "no rows"),
        (ROWS[:, :0], "the rows have 0 numbers"),
        (np.broadcast_to(1.0, (2, 2**40)), "too many for a table"),
        (np.where(ROWS == 1.25, np.nan, ROWS), "row 2, column 1 is NaN"),
        ([ROWS, ROWS[:, :1]], "row 3 has 1 numbers, not 2"),
        ([FRAME, FRAME[["y", "x"]]], "other columns than the first"),
        (FRAME.assign(label=1), "column 'label' is neither the words nor like the weights"),
        (FRAME.assign(a=WORDS, b=WORDS), "column 'b' is neither"),
        (FRAME.assign(day=pd.Timestamp(0)), "column 'day' holds neither"),
        (FRAME.set_axis(["a", None, "c"]), "the word of row 1 .*keep_default_na"),
        (pa.table({"v": [[1.0, 2], [3.0]]}), "row 1 has 1 numbers, not 2"),
        (pa.table({"v": [[1.0, 2], None]}), "row 1 is missing"),
        (pa.table({"x": [1.0, None]}), "row 1, column 0 is NaN"),
    ],
)
def test_bad_rows_are_explained_and_leave_no_table(client, load, source, problem):
    with pytest.raises(ValueError, match=problem):
        load(source)
    assert client.tables() == []


def test_the_sources_own_exception_comes_through_and_the_older_table_stays(load):
    class Unreadable:
        shape = (1, 2)

        def __len__(self):
            return 1

        def __array__(self, *arguments, **options):
            raise ZeroDivisionError

    older, _ = load(ROWS)
    with pytest.raises(ZeroDivisionError):
        load([ROWS + 1, Unreadable()])
    assert_array_equal(older[:], ROWS)


def test_repeats_get_a_warning(load):
    with pytest.warns(UserWarning, match="1 word came again .* 'a' at row 2"):
        load(FRAME.set_axis(["a", "b", "a"]))
    with pytest.warns(UserWarning, match="1 ID came again .* such as 7"):
        table, _ = load(FRAME.set_axis([7, 8, 7]), words_are_ids=True)
    assert_array_equal(table[7], ROWS[2])


@pytest.mark.parametrize("wrap", [lambda rows: rows, lambda rows: iter([rows])])
def test_a_large_array_is_never_copied_whole(load, wrap):
    rows = np.broadcast_to(np.arange(60_000.0)[:, None], (60_000, 256))
    tracemalloc.start()
    table, _ = load(wrap(rows), dtype="float32")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < rows.size * 4 / 2
    assert_array_equal(table[::997], rows[::997])
