"""Runs each page's Python snippets, in order, as one program."""

import os
import re
import subprocess
import sys

import pytest

import embank
from conftest import ROOT, output_of, python


def snippets(page, language="python"):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if snippets(page)]
STUB_PAGE = ROOT / "docs/grpc.md"


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page != STUB_PAGE], ids=lambda p: p.name
)
def test_the_snippets_run(page, tmp_path):
    with embank.LocalCluster(2) as cluster:
        environment = {**os.environ, "EMBANK_CLUSTER": ",".join(cluster.addresses)}
        code = "\n".join([*snippets(page), "print('the end')"])
        assert output_of(python(code, cwd=tmp_path, env=environment)).endswith("the end\n")


def test_a_generated_stub_works_by_following_the_docs(cluster, client, tmp_path):
    table = client.create_table("words", 1000, 4, optimizer=embank.SGD(lr=0.5))
    table[:] = [[i] * 4 for i in range(1000)]
    (tmp_path / "proto").symlink_to(ROOT / "proto")
    path = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"  # noqa: PTH120
    environment = {**os.environ, "PATH": path, "EMBANK_CLUSTER": cluster.addresses[1]}
    (generate,) = snippets(STUB_PAGE, "sh")
    subprocess.run(["bash", "-ec", generate], cwd=tmp_path, env=environment, check=True)

    code = "\n".join(["import sys; sys.modules['embank'] = None", *snippets(STUB_PAGE)])
    code += "\nprint(lookup(list(range(1000)))[:, 0].tolist())"
    printed = output_of(python(code, cwd=tmp_path, env=environment)).splitlines()[-1]
    expected = [float(i) for i in range(1000)]
    expected[3], expected[500], expected[999] = 2.0, 499.5, 998.5
    assert printed == str(expected) == str(table[:][:, 0].tolist())
    assert table.step == 1
