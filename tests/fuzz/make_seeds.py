"""Writes the fuzzers' first inputs: `make_seeds.py DIRECTORY` fills a folder for each parser."""

import gzip
import io
import itertools
import json
import re
import shutil
import struct
import sys
from pathlib import Path

import grpc
import numpy as np
import safetensors.numpy

GREETING = b"EMBANK /1/plain-text\r\n\r\n"
SOURCE = Path(__file__).parents[2]
ROWS = np.arange(-3, 6, dtype=np.float32).reshape(3, 3) / 7
BINARY = [b"a b " + ROWS[0].tobytes(), b"\xe9 " + ROWS[1].tobytes(), b"7 " + ROWS[2].tobytes()]


def npy(array, version):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


SEEDS = {
    "words": [
        b"3 2\nthe 0.1234 -2e-3 \nroute 66 1 2\n 3 4\n",
        b"\xef\xbb\xbfa\t0,5\t\xe2\x88\x921\r\n\r\na 1 +2",
        b"3 3\n" + b"".join(BINARY),
        b"3 3\n" + b"\n".join(BINARY),
        b',word,0,1\r\n0,"a,""b""\n\nc",0.5,1e-3\r\n,,,\r\n1, d ,"2",3.5,\r\n',
        b"sep=;\nid;d1;d2;label\n7;0,5;1,5;1\n18446744073709551615;2,5;3,5;0\n",
        b'\t0\t1\nuser 1\t0.5\t1.5\n"a\tb"\t2.5\t3.5\n',
        b'"V1" "V2"\n"new york" 1 2\n"b" 3 4\n',
        b"# x y\n5.000e+00 0.1234\n7.000e+00 -0.5678\n# end\n",
        b"2 3\n1 2 3\n4 5 6\n",
    ],
    "npy": [
        npy(ROWS, (1, 0)),
        npy(ROWS.astype(">f2", order="F"), (2, 0)),
        npy(ROWS.astype("i8"), (3, 0)),
    ],
    "safetensors": [
        safetensors.numpy.save({"w": ROWS.astype("f2"), "x": ROWS.astype("f8"), "b": ROWS[0] > 0}),
        safetensors.numpy.save({"weights": ROWS, "ids": np.arange(3)}, {"embank.has_ids": "true"}),
        b'{"metadata": {}, "weight_map": {"w": "a.safetensors", "x": "b/c.safetensors"}}',
    ],
}


def incremental(manifest):
    """The text of a version 2 manifest, in which each table but the first is a delta."""
    for table in manifest["tables"][1:]:
        ids = [{**file, "name": f"ids-{file['name']}"} for file in table["files"]]
        removed = ids if table["grow"] else []
        table |= {"cut": "7", "stored_rows": 1, "incremental": True, "ids": ids, "removed": removed}
    parent = {"folder": "step-1", "checksum": manifest["manifest_xxh3"]}
    return json.dumps(manifest | {"version": 2, "keep_last": True, "parent": parent})


def rosters():
    """Valid messages, each after the byte that picks its parser in roster_fuzzer.cc."""
    seats = [{"address": f"s{i}:1", "instance": i, "zone": "z", "weight": 1} for i in range(4)]
    copies = {"primary": 2, "backup": 3, "epoch": 2, "born": 1}
    partitions = [
        copies,
        {**copies, "change": 5},
        {**copies, "joiner": 4, "change": 5},
        {"primary": 3, "deposed": 9, "epoch": 4},
    ]
    spec = {"name": "a", "rows": 20, "dim": 2, "normal": {"std": 1}, "adagrad": {"lr": 1, "eps": 1}}
    table = {"id": 1, "spec": spec, "salt": 7}
    calm = {"format": 1, "cluster": 2, "version": 5, "coordinator": 1, "generation": 2}
    calm |= {"seats": seats, "partitions": partitions, "tables": [table]}
    refilled = {**table, "staged": True, "epoch": 5, "restoring": True, "keeps_rows": True}
    restoring = {"generation": 3, "ancestors": [2], "restoring": True, "lost": [0]}
    restoring["tables"] = [{**refilled, "lost": [0]}]
    pending = {"pending": {**table, "id": 2, "spec": {**spec, "name": "b"}}}
    beat = {"name": "c", "instance": 1, "cluster": 2, "version": 5, "lease_ms": 2000}
    results = [{"partition": 1, "change": 5, "succeeded": True}]
    yield 1, pb.BeatMessage(**beat, memory_free=9, results=results, unreachable=[2])
    for roster in (calm, calm | restoring, calm | pending):
        yield 0, pb.Roster(**roster)
        yield 1, pb.BeatMessage(**beat, roster=roster)
        entry = {"partitions": [0, 2], "numbers": [4, 1]}
        yield 2, pb.SavedCopies(roster=roster, copies=[{"applied": 3}], entries=[entry])


def entry(table, kind, count=3, row_bytes=0, sums=False, **fields):
    """One for all partitions of a table in entries_fuzzer.cc, with the IDs from 0 to `count`."""
    mark = {"writer": 1, "sequence": 1, "begun": 5, "partitions": [15]}
    item = {"table_id": table, "salt": 7, "kind": kind, "write": mark, "step": 1, "age": 1, "lr": 1}
    item |= {"id_count": count, "row_count": count if row_bytes else 0, "row_bytes": row_bytes}
    places = b"".join(struct.pack("<IIQQ", partition, 0, 1, 1) for partition in range(4))
    arrays = {"ids": places + np.arange(count, dtype="<i8").tobytes()}
    arrays["values"] = np.ones(count * row_bytes // 4, "<f4").tobytes()
    if sums:  # Of two terms each, as a group's bags give.
        item |= {"term_count": 2 * count, "scaled": True, "marks": [{**mark, "writer": 2}]}
        offsets = [*range(2, 2 * count + 1, 2), *[0, 1] * count]
        arrays["offsets"] = np.array(offsets, "<u4").tobytes()
        arrays["weights"] = np.ones(2 * count, "<f4").tobytes()
    return pb.Entry(place_count=4, items=[item | fields], **arrays)


def entries():
    """Series of entries, of every kind for every table."""
    for table, record_bytes in enumerate((16, 28, 8, 8), 1):
        filled = entry(table, "ASSIGNMENT", 16, 8)
        yield [entry(table, "UPDATE", row_bytes=8)] * 2
        yield [entry(table, "UPDATE", row_bytes=8, sums=True)]
        yield [entry(table, "UPDATE", row_bytes=8, beta1=0.5)]
        yield [entry(table, "RECORDS", row_bytes=record_bytes)]
        yield [filled, entry(table, "INITIALIZATION")]
        yield [filled, entry(table, "DELETION"), entry(table, "COMPACTION", 0)]
        yield [filled, entry(table, "EVICTION", 0, step=5, idle_steps=1)]


def requests():
    """Series of valid calls to the shard that requests_fuzzer.cc makes."""
    ours, ids, values = {"generation": 2}, bytes(8), struct.pack("<2f", 1, 2)
    write = {**ours, "writer": 1, "sequence": 1}
    members = [{"address": "a:1", "instance": 1}, {"address": "b:1", "instance": 9}]
    layout = {**ours, "members": members, "owners": [1, 0]}
    spec = {"name": "a", "rows": 20, "dim": 2, "normal": {"std": 1}, "adagrad": {"lr": 1, "eps": 1}}
    for table in (1, 2, 3):
        part = {"table_id": table, "id_count": 1, "step": 1}
        rows = {"parts": [part], "ids": ids}
        bags = {"parts": [{**part, "bag_count": 1, "weighted": True}], "ids": ids}
        bags |= {"offsets": bytes(8), "weights": values[:4]}
        group = {**ours, **rows, "rounds": [1], "partitions": [1], "group": "g", "world_size": 1}
        for shape in (rows, bags):
            yield [pb.LookupRequest(**ours, **shape, places=bytes(4) if shape is rows else b"")]
            yield [pb.WriteRequest(**write, **shape, values=values)] * 2
        yield [pb.WriteRequest(**write, **rows, partitions=[1])]
        yield [pb.WriteRequest(**write, **rows, values=values * 2)]
        yield [pb.GroupRequest(**group, token=1, values=values)] * 2
        yield [pb.GroupRequest(**group | bags, token=1, values=values, begun=5)] * 2
        yield [pb.ScanRequest(**ours, table_id=table, most=3, partitions=[1])]
        yield [pb.EvictRequest(**write, table_id=table, partitions=[1], step=5, idle_steps=1)]
        cut = {**ours, "parts": [{"table_id": table, "epoch": 0}], "partitions": [1], "follower": 1}
        scan = {**ours, "table_id": table, "most": 3, "partitions": [1], "records": True, "cut": 2}
        written = pb.WriteRequest(**write, **rows, values=values)
        for last in (
            pb.ScanRequest(**scan, since=1),
            pb.ScanRequest(**scan, since=1, removed=True),
            pb.LookupRequest(**ours, **rows, cut=2),
            pb.KeepCutRequest(**ours, cut=2, releases=[{"table_id": table, "last": 5}]),
        ):
            yield [pb.CutRequest(**cut, cut=1), written, pb.CutRequest(**cut, cut=2), last]
        live = {**cut, "live": True}
        changes = pb.ScanRequest(**scan | {"records": False}, since=1, weights_as="INT8")
        yield [pb.CutRequest(**live, cut=1), written, pb.CutRequest(**live, cut=2), changes]
        swept = {**ours, "table_id": table, "partitions": [1]}
        query = {"ids": ids, "offsets": bytes(8), "weights": bytes(4), "values": values}
        yield [written, pb.NearestRequest(**swept, **query, k=2, queries=1, cosine=True)]
        yield [written, pb.StatsRequest(**swept, step=3)]
        yield [pb.RoomRequest(**ours, table_id=table, partitions=[1], rows=[0, 9], tight=True)]
        yield [pb.CommitRequest(**ours, table_ids=[table])]
        yield [pb.DropTableRequest(**ours, table_id=table)]
    yield [pb.CreateTableRequest(**ours, table={"id": 4, "spec": spec}, replace=True)]
    for dtype in "FLOAT16", "INT8", "FLOAT8":
        frozen = {"name": "f", "rows": 20, "dim": 2, "normal": {}, "frozen": {}, "dtype": dtype}
        part = {"table_id": 4, "id_count": 1, "as_stored": True}
        yield [
            pb.CreateTableRequest(**ours, table={"id": 4, "spec": frozen}),
            pb.LookupRequest(**ours, parts=[part], ids=ids),
        ]
    yield [pb.FormRequest(members=members, partitions=2)]
    yield [pb.ReformRequest(layout={**layout, "generation": 3, "ancestors": [2]})]
    restored = {"id": 1, "spec": spec, "staged": True, "epoch": 5, "restoring": True}
    yield [
        pb.StageRequest(**ours, tables=[restored]),
        pb.CommitRequest(**ours, table_ids=[1], epoch=5),
    ]
    healed = {**layout, "generation": 3, "ancestors": [2], "owners": [0, 0]}
    yield [
        pb.ReformRequest(
            layout=healed, staged=[{**restored, "keeps_rows": True, "lost": [0]}], lost=[0]
        )
    ]
    yield [pb.RebalanceRequest(**ours, id=1, remove=[9])]
    catalog = {"version": 9, "layout": layout, "tables": [{"id": 1, "spec": spec}]}
    move = {**ours, "instance": 1, "move": 1}
    parcels = [{"table_id": 1, "opens": True}, {"table_id": 1, "id_count": 1, "record_bytes": 16}]
    shipment = {
        "parcels": parcels,
        "ids": struct.pack("<q", 1),
        "values": values * 2,
        "completes": True,
    }
    yield [
        pb.SyncRequest(instance=1, catalog={**catalog, "move": {"number": 1, "partition": 0}}),
        pb.ShipRequest(**move, **shipment, sequence=1, partition=0),
        pb.ActivateRequest(**move),
    ]
    # It has one copy, so it must refuse these.
    yield [pb.BeatMessage(name="c", instance=9), entry(1, "UPDATE", row_bytes=8)]


def frames(request):
    """The request, as a call of each method that takes its type."""
    listed = re.findall(r"wire::k(\w+),", (SOURCE / "server/rpc/methods.h").read_text())
    for method in request.DESCRIPTOR.file.services_by_name["Shard"].methods:
        if method.input_type is request.DESCRIPTOR:
            head = struct.pack("<BBH", listed.index(method.name), 7, request.ByteSize())
            yield head + request.SerializeToString()


def tcp_frames(request):
    """The same, as the TCP transport sends it."""
    token, message = b"Bearer t", request.SerializeToString()
    for method in request.DESCRIPTOR.file.services_by_name["Shard"].methods:
        if method.input_type is request.DESCRIPTOR:
            path = f"/embank.v1.Shard/{method.name}".encode()
            yield (
                struct.pack("<IIHH", len(message), 0, len(path), len(token))
                + path
                + token
                + message
            )


sys.path.append(str(SOURCE / "proto/embank/v1"))
pb = grpc.protos("shard.proto")
root = Path(sys.argv[1])
for parser in [*SEEDS, "manifest", "requests", "tcp", "roster", "entries"]:
    (root / parser).mkdir(parents=True, exist_ok=True)
for parser, seeds in SEEDS.items():
    for number, seed in enumerate(seeds):
        (root / parser / f"seed-{number}").write_bytes(seed)
        (root / parser / f"seed-{number}.gz").write_bytes(gzip.compress(seed, mtime=0))
for manifest in Path(__file__).parents[1].glob("golden/*/manifest.json"):
    shutil.copy(manifest, root / "manifest" / manifest.parent.name)
    delta = incremental(json.loads(manifest.read_text()))
    (root / "manifest" / f"{manifest.parent.name}-delta").write_text(delta)
for number, series in enumerate(requests()):
    for variant, calls in enumerate(itertools.product(*map(frames, series))):
        (root / "requests" / f"seed-{number}-{variant}").write_bytes(b"".join(calls))
    for variant, calls in enumerate(itertools.product(*map(tcp_frames, series))):
        (root / "tcp" / f"seed-{number}-{variant}").write_bytes(b"\0" + GREETING + b"".join(calls))
for number, (parser, message) in enumerate(rosters()):
    (root / "roster" / f"seed-{number}").write_bytes(bytes([parser]) + message.SerializeToString())
for number, series in enumerate(entries()):
    framed = [struct.pack("<BH", 7, one.ByteSize()) + one.SerializeToString() for one in series]
    (root / "entries" / f"seed-{number}").write_bytes(b"".join(framed))
for code in (0, 3):
    (root / "tcp" / f"reply-{code}").write_bytes(
        b"\1" + GREETING + struct.pack("<II", 2, code) + b"hi"
    )
