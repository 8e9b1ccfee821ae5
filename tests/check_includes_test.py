"""Each rule of check_includes.py can fail."""

import pytest

from check_includes import faults_in


@pytest.fixture
def faults(tmp_path):
    """Of a tree with these files and texts."""

    def of(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return faults_in(tmp_path)

    return of


def test_a_tree_that_follows_the_arrows_passes(faults):
    assert not faults(
        {
            "common/base/a.h": "#include <absl/status/status.h>",
            "common/base/a.cc": '#include "common/base/a.h"',
            "common/wire/b.h": '#include "common/base/a.h"\n#include "embank/v1/shard.pb.h"',
            "python/embank/__init__.py": "from embank import _a",
            "python/embank/_a.py": "from . import _b",
            "python/embank/_b.py": "import numpy",
        }
    )


@pytest.mark.parametrize(
    ("folder", "name", "header"),
    [
        ("client/read", "server/storage/a.h", "server/storage/a.h"),
        ("client/read", "../../server/storage/a.h", "server/storage/a.h"),
        ("server/cluster", "embank/client.h", "client/include/embank/client.h"),
        ("server/kernels", "server/storage/a.h", "server/storage/a.h"),
        ("server/storage", "common/wire/a.h", "common/wire/a.h"),
        ("common/base", "io/base/a.h", "io/base/a.h"),
        ("examples/word_vectors", "common/base/a.h", "common/base/a.h"),
    ],
)
def test_an_include_against_the_arrows_fails(faults, folder, name, header):
    assert faults({f"{folder}/x.cc": f'\n#include "{name}"', header: ""}) == [
        f"{folder}/x.cc:2: {folder} may not include {header}"
    ]


def test_a_public_header_by_its_path_in_the_tree_fails(faults):
    header = "common/include/embank/a.h"
    assert faults({"examples/one/x.cc": f'#include "{header}"', header: ""}) == [
        "examples/one/x.cc:1: a public header is included as <embank/...>"
    ]


def test_a_folder_that_the_table_lacks_fails(faults):
    assert faults({"server/new/x.h": ""}) == ["server/new/x.h: server/new has no row in ARROWS"]


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("server/storage/x.cc", "grpcpp/grpcpp.h"),
        ("server/storage/x.cc", "grpc++/grpc++.h"),
        ("server/cluster/x.cc", "embank/v1/shard.pb.h"),
        ("io/base/x.cc", "google/protobuf/message.h"),
        ("python/native/x.cc", "grpc/grpc.h"),
        ("client/include/embank/x.h", "cuda_runtime.h"),
        ("common/include/embank/x.h", "hwy/highway.h"),
        ("server/kernels/cuda/x.cu", "absl/status/status.h"),
        ("server/kernels/device.h", "absl/status/status.h"),
    ],
)
def test_a_library_in_the_wrong_folder_fails(faults, path, name):
    (fault,) = faults({path: f"#include <{name}>"})
    assert fault.startswith(f"{path}:1: ") and fault.endswith(f"may not include {name}")


def test_two_units_whose_sources_include_each_others_headers_fail(faults):
    headers = {"io/base/a.h": "", "io/base/b.h": ""}
    sources = {"io/base/a.cc": '#include "io/base/b.h"', "io/base/b.cc": '#include "io/base/a.h"'}
    assert faults(headers | sources) == ["a cycle of units: io/base/a -> io/base/b -> io/base/a"]


def test_a_cycle_of_folders_fails_even_without_one_of_units(faults):
    files = {
        "io/base/a.h": "",
        "io/vectors/b.h": '#include "io/base/a.h"',
        "io/base/c.h": '#include "io/vectors/b.h"',
    }
    assert "a cycle of folders: io/base -> io/vectors -> io/base" in faults(files)


@pytest.mark.parametrize(
    "back",
    [
        "import embank._a",
        "from embank import _a",
        "from embank._a import A",
        "from ._a import A",
        "from . import _a",
        "def f():\n    from embank._a import A",
        "if TYPE_CHECKING:\n    from embank._a import A",
    ],
)
def test_a_cycle_of_imports_fails(faults, back):
    files = {"python/embank/_a.py": "from embank._b import B", "python/embank/_b.py": back}
    assert faults(files) == ["a cycle of imports: embank._a -> embank._b -> embank._a"]


def test_a_module_that_imports_a_name_from_the_package_that_imports_it_fails(faults):
    files = {
        "python/embank/torch/__init__.py": "from ._a import A",
        "python/embank/torch/_a.py": "from . import B",
    }
    assert faults(files) == ["a cycle of imports: embank.torch -> embank.torch._a -> embank.torch"]


@pytest.mark.parametrize(
    ("folder", "suffixes"), [("io/base", [".h", ".cc"]), ("python/embank", [".py"])]
)
def test_a_folder_may_hold_16_units_and_no_more(faults, folder, suffixes):
    assert not faults({f"{folder}/u{i}{suffix}": "" for i in range(16) for suffix in suffixes})
    assert faults({f"{folder}/more{suffixes[0]}": ""}) == [
        f"{folder} holds 17 units, and may hold 16"
    ]
