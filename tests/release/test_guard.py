"""Shows that each kind of break is reported, and that compatible additions are not.

A case edits a small interface. It gives the text to replace, its replacement, and the declaration
that must be reported, or None if the edit is compatible.
"""

import functools
import importlib.util
import sys

import pytest

from embank._command import BINARY

from .interfaces import command_line, cpp, declarations, protobuf, python


def edited(text, old, new):
    assert old in text
    return text.replace(old, new)


@pytest.fixture
def reported(tmp_path):
    """Returns the names that are reported, after the released side has been through a record."""

    def compare(released, current):
        declarations.save(released, tmp_path / "record")
        found = declarations.breaks(declarations.load(tmp_path / "record"), current)
        return {problem.partition(": ")[0] for problem in found}

    return compare


def assert_reports(names, expected):
    assert expected in names if expected else not names


PYTHON = """
import enum
from dataclasses import dataclass

__all__ = ["LIMIT", "Error", "Missing", "Mode", "Rule", "Store", "connect"]

LIMIT = 8

class Error(Exception): pass

class Missing(Error, KeyError): pass

class Mode(enum.Enum):
    SUM = 1

@dataclass(frozen=True)
class Rule:
    lr: float = 0.1
    eps: float = 0.5

class _Base:
    def close(self): pass

class Store(_Base):
    def __init__(self, name, **options):
        self.name = name
        self._size = 0

    @property
    def size(self): return self._size

    @size.setter
    def size(self, size): self._size = size

    @classmethod
    def open(cls, path, *others): pass

    def __len__(self): return 0

def connect(address, timeout=30, *, rank, rule=Rule(), token=None): pass
"""


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (', "connect"]', "]", "toy.connect"),
        ("address, timeout", "host, timeout", "toy.connect"),
        ("address, timeout=30", "address, retries=1, timeout=30", "toy.connect"),
        ("timeout=30, *", "*, timeout=30", "toy.connect"),
        ("address, timeout", "address, /, timeout", "toy.connect"),
        ("timeout=30", "timeout=300", "toy.connect"),
        ("timeout=30", "timeout", "toy.connect"),
        (", token=None", "", "toy.connect"),
        ("token=None", "token=''", "toy.connect"),
        ("token=None", "token=None, size", "toy.connect"),
        ("rule=Rule()", "rule=Rule(eps=1)", "toy.connect"),
        ("LIMIT = 8", "LIMIT = 9", "toy.LIMIT"),
        ("Error, KeyError", "Error", "toy.Missing"),
        ("Error, KeyError", "KeyError", "toy.Missing"),
        ("SUM = 1", "SUM = 2", "toy.Mode.SUM"),
        ("SUM = 1", "ADD = 1", "toy.Mode.SUM"),
        ("frozen=True", "", "toy.Rule"),
        ("lr: float = 0.1", "lr: float = 0.2", "toy.Rule"),
        ("lr: float = 0.1", "decay: float = 0\n    lr: float = 0.1", "toy.Rule"),
        (", **options", "", "toy.Store"),
        ("self.name =", "self._name =", "toy.Store.name"),
        ("@size.setter\n    def size", "def _resize", "toy.Store.size"),
        ("def close", "def stop", "toy.Store.close"),
        ("@classmethod", "", "toy.Store.open"),
        ("path, *others", "path, mode=0, *others", "toy.Store.open"),
        ("__len__", "_length", "toy.Store.__len__"),
        ("timeout=30,", "timeout=30, retries=1,", None),
        ("rank,", "size=1, rank=0,", None),
        ("eps: float = 0.5", "eps: float = 0.5\n    decay: float = 0", None),
        ("SUM = 1", "SUM = 1\n    MEAN = 2", None),
        ("Error, KeyError", "Error, KeyError, ValueError", None),
        ("def __len__", "def clear(self, all): pass\n    def __len__", None),
        ("_Base", "_Resource", None),
        ("._size", "._rows", None),
    ],
)
def test_python(old, new, expected, tmp_path, monkeypatch, reported):
    def read(file, source):
        (tmp_path / file).write_text(source)
        spec = importlib.util.spec_from_file_location("toy", tmp_path / file)
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, "toy", module)
        spec.loader.exec_module(module)
        return python.read(module)

    released, current = read("old.py", PYTHON), read("new.py", edited(PYTHON, old, new))
    assert_reports(reported(released, current), expected)


SPEC_H = """
#pragma once
namespace std { template <typename...> struct variant {}; }
namespace toy {
inline constexpr long kLimit = 1 << 3;
enum class Mode { kSum, kMean };
struct Rule {
  double lr = 0.01;
  Mode mode = Mode::kSum;
};
using Choice = std::variant<Rule, Mode>;
using Size = int;
}
"""

STORE_H = """
#pragma once
#include <toy/spec.h>
namespace toy {
namespace internal { struct State { int secret; }; }
class Store {
 public:
  Store(int size);
  static Store Open(const char* path, Rule rule = {});
  int Read(int first, int count) const;
  int Read(double share) const;
 private:
  int hidden_;
};
struct Files {
  virtual void Sync() = 0;
};
bool Check(int limit = kLimit);
}
"""


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("bool Check", "bool Verify", "toy::Check"),
        ("bool Check", "int Check", "toy::Check"),
        ("limit = kLimit", "limit", "toy::Check"),
        ("limit = kLimit", "limit = 9", "toy::Check"),
        ("int Read(double share) const;", "", "toy::Store::Read"),
        ("int first, int count", "int count, int first", "toy::Store::Read"),
        ("int count", "short count", "toy::Store::Read"),
        ("int count", "int count, int step", "toy::Store::Read"),
        ("share) const", "share)", "toy::Store::Read"),
        ("  int Read(double", " private:\n  int Read(double", "toy::Store::Read"),
        ("static Store", "Store", "toy::Store::Open"),
        ("rule = {}", "rule = {.lr = 1}", "toy::Store::Open"),
        ("Store(int size)", "explicit Store(int size)", "toy::Store::Store"),
        ("int hidden_;", "Store(const Store&);", "toy::Store"),
        ("Sync() = 0;", "Sync() = 0; virtual void Lock() = 0;", "toy::Files"),
        ("1 << 3", "1 << 4", "toy::kLimit"),
        ("kSum, kMean", "kSum, kMax, kMean", "toy::Mode"),
        ("double lr = 0.01;", "", "toy::Rule"),
        ("double lr = 0.01;", "float lr = 0.01;", "toy::Rule"),
        ("double lr = 0.01;", "double lr = 0.02;", "toy::Rule"),
        ("double lr = 0.01;", "double eps = 0; double lr = 0.01;", "toy::Rule"),
        ("double lr = 0.01;", "Rule(); double lr = 0.01;", "toy::Rule"),
        ("= Mode::kSum;", "= Mode::kMean;", "toy::Rule"),
        ("= Mode::kSum;", "= Mode::kSum; double eps;", "toy::Rule"),
        ("<Rule, Mode>", "<Mode, Rule>", "toy::Choice"),
        ("Size = int", "Size = short", "toy::Size"),
        ("#pragma once\n#include <toy/spec.h>", "#pragma once", "<toy/store.h>"),
        ("int count", "int count, int step = 1", None),
        ("bool Check", "bool Check(const char* name); bool Check", None),
        ("= Mode::kSum;", "= Mode::kSum; double eps = 0;", None),
        ("kSum, kMean", "kSum, kMean, kMax", None),
        ("<Rule, Mode>", "<Rule, Mode, int>", None),
        ("Sync() = 0;", "Sync() = 0; virtual void Lock() {}", None),
        ("0.01", "1e-2", None),
        ("1 << 3", "8", None),
        ("hidden_", "size_", None),
        ("int secret;", "", None),
    ],
)
def test_cpp(old, new, expected, tmp_path, reported):
    def read(folder, spec, store):
        (tmp_path / folder / "toy").mkdir(parents=True)
        (tmp_path / folder / "toy/spec.h").write_text(spec)
        (tmp_path / folder / "toy/store.h").write_text(store)
        return cpp.read([tmp_path / folder])

    headers = edited(f"{SPEC_H}\0{STORE_H}", old, new).split("\0")
    assert_reports(reported(read("old", SPEC_H, STORE_H), read("new", *headers)), expected)


PROTO = """
syntax = "proto3";
package toy;
service Store {
  rpc Read(Request) returns (Reply);
}
message Request {
  enum Mode { SUM = 0; MEAN = 1; }
  int64 first = 1;
  optional double rate = 2;
  repeated uint32 parts = 3;
  oneof rule { Mode mode = 4; Reply like = 5; }
}
message Reply {}
"""


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("rpc Read", "rpc Get", "/toy.Store/Read"),
        ("package toy", "package toy.v2", "/toy.Store/Read"),
        ("Read(Request)", "Read(Reply)", "/toy.Store/Read"),
        ("returns (Reply)", "returns (stream Reply)", "/toy.Store/Read"),
        ("int64 first = 1;", "", "toy.Request"),
        ("first = 1", "first = 6", "toy.Request"),
        ("first = 1", "last = 1", "toy.Request"),
        ("int64 first", "sint64 first", "toy.Request"),
        ("Reply like", "Request like", "toy.Request"),
        ("optional double", "double", "toy.Request"),
        ("repeated uint32", "uint32", "toy.Request"),
        ("Reply like = 5; }", "} Reply like = 5;", "toy.Request"),
        ("MEAN = 1", "MEAN = 2", "toy.Request.Mode"),
        ("rpc Read", "rpc Write(Request) returns (Reply); rpc Read", None),
        ("int64 first", "bool quick = 6; int64 first", None),
        ("like = 5;", "like = 5; bool none = 6;", None),
        ("MEAN = 1;", "MEAN = 1; MAX = 2;", None),
    ],
)
def test_protobuf(old, new, expected, tmp_path, reported):
    def read(source):
        (tmp_path / "toy.proto").write_text(source)
        return protobuf.read(tmp_path)

    assert_reports(reported(read(PROTO), read(edited(PROTO, old, new))), expected)


real_help = functools.cache(command_line.help_of(BINARY))


# These edit the real help of one subcommand, so they also show that CLI11's layout is understood.
@pytest.mark.parametrize(
    ("words", "old", "new", "expected"),
    [
        ("shards", "  remove ", "  add    ", "embank shards remove"),
        ("serve", "  --quiet ", "  --silent", "embank serve --quiet"),
        ("serve", "  --quiet     ", "  --quiet TEXT", "embank serve --quiet"),
        ("serve", "-h,--help", "--help   ", "embank serve -h"),
        ("serve", "=127.0.0.1:7070", "=127.0.0.1:7071", "embank serve --listen"),
        ("serve", "(default: 256)", "(default: 512)", "embank serve --partitions"),
        ("serve", "--tls-key FILE", "--tls-key DIR ", "embank serve --tls-key"),
        ("serve", "--tls-key FILE         ", "--tls-key FILE REQUIRED", "embank serve"),
        ("status", "Env:EMBANK_CLUSTER", "Env:EMBANK_SHARDS", "embank status --cluster"),
        ("status", "$EMBANK_TOKEN_FILE", "$TOKEN_FILE", "embank status --token-file"),
        ("status", "Needs: --watch", "Needs: --watch --json", "embank status --interval"),
        ("status", "Excludes: --wait", "Excludes: --wait --json\n   ", "embank status --watch"),
        ("bench", "TEXT:{auto,", "TEXT:{best,", "embank bench --transport"),
        ("save", "Positionals:\n", "Positionals:\n  JOB REQUIRED\n", "embank save"),
        ("shards add", "ADDR ... REQUIRED", "ADDR REQUIRED    ", "embank shards add"),
        ("serve", "Options:\n", "Options:\n  --copies N=1\n", None),
        ("serve", "Log only errors", "Say less", None),
        ("local", "--shards N REQUIRED", "--shards N=1       ", None),
        ("status", "Excludes: --wait", "Excludes: --wait --once\n   ", None),
        ("bench", "TEXT:{auto,", "TEXT:{auto,carrier-pigeon,", None),
    ],
)
def test_command_line(words, old, new, expected, reported):
    def edited_help(asked):
        text = real_help(asked)
        return edited(text, old, new) if asked == tuple(words.split()) else text

    assert_reports(reported(command_line.read(real_help), command_line.read(edited_help)), expected)
