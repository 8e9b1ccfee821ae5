"""A real Prometheus and grpcurl against shards with TLS and tokens, on loopback."""

import json
import math
import re
import subprocess
import time
import urllib.parse
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest

import embank
from polling import eventually, page_at
from support import BINARY, DEPLOY, ROOT, TOOLS, attempt, free_port, run, running, start_etcd

DASHBOARD = (DEPLOY / "grafana/dashboard.json").read_text()
ALERTS = DEPLOY / "prometheus/alerts.yml"
STEPS, IDS = 50, np.arange(1000)


class Shard:
    def __init__(self, stack, keys, listen="127.0.0.1:0", metrics="127.0.0.1:0", more=()):
        flags = [f"--listen={listen}", f"--metrics-listen={metrics}", "--partitions=16", *more]
        flags += [f"--tls-cert={keys}/tls.crt", f"--tls-key={keys}/tls.key"]
        flags += [f"--token-file={keys}/token", f"--read-token-file={keys}/read-token"]
        serve = running(BINARY, "serve", *flags, stdout=subprocess.PIPE, text=True)
        self.process = stack.enter_context(serve)
        self.address = self.process.stdout.readline().split()[-1]
        self.metrics = self.process.stdout.readline().split()[-1]


class Prometheus:
    """With the shipped configuration, but for its targets and its pace."""

    def __init__(self, stack, folder, shards):
        config = (DEPLOY / "prometheus/prometheus.yml").read_text()
        for i, shard in enumerate(shards):
            config = config.replace(f"shard-{i}:7071", shard.metrics)
        (folder / "prometheus.yml").write_text(config.replace("15s", "500ms"))
        (folder / "alerts.yml").symlink_to(ALERTS)
        self.address = f"127.0.0.1:{free_port()}"
        files = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
        server = running(
            TOOLS / "prometheus", *files, f"--web.listen-address={self.address}", cwd=folder
        )
        stack.enter_context(server)
        eventually(lambda: page_at(self.address, "/-/ready"))
        eventually(lambda: self.values("sum(up)") == [len(shards)])

    def get(self, path, **parameters):
        reply = page_at(self.address, f"/api/v1/{path}?{urllib.parse.urlencode(parameters)}")
        assert reply, f"Prometheus refused {parameters}"
        return json.loads(reply)["data"]

    def query(self, query):
        return self.get("query", query=query)["result"]

    def values(self, query):
        return [float(series["value"][1]) for series in self.query(query)]

    def alerts(self):
        return {
            (a["labels"]["alertname"], a["labels"].get("instance"))
            for a in self.get("alerts")["alerts"]
        }


class Watched:
    """Three shards that were trained on, through a move and with one wrong token."""

    def __init__(self, stack, folder):
        self.stack, self.keys = stack, folder / "keys"
        run(DEPLOY / "make-secrets.sh", self.keys, "127.0.0.1")
        self.shards = [Shard(stack, self.keys) for _ in range(3)]
        self.prometheus = Prometheus(stack, folder, self.shards)
        addresses = [shard.address for shard in self.shards]
        trust = {"tls_ca": self.keys / "tls.crt"}
        client = embank.connect(addresses[:2], token_file=self.keys / "token", **trust)
        self.table = stack.enter_context(client).create_table("words", len(IDS), 8)
        with pytest.raises(PermissionError):
            embank.connect(addresses, token="not-the-token", **trust)

        self.train()
        with ThreadPoolExecutor(1) as pool:
            training = pool.submit(self.train)
            client.add_shards(addresses[2:])
        training.result()
        self.train()

    def train(self):
        for _ in range(STEPS):
            self.table.update(IDS, self.table[IDS])
        now = time.time()  # Rates need scrapes on both sides of some work.
        eventually(lambda: self.prometheus.values(f"min(timestamp(up)) > {now}"))

    def grpcurl(self, *words, token=None):
        flags = ["-cacert", self.keys / "tls.crt"]
        environment = {}
        if token:
            flags += ["-expand-headers", "-H", "authorization: Bearer ${TOKEN}"]
            environment["TOKEN"] = (self.keys / token).read_text().strip()
        return attempt(TOOLS / "grpcurl", *flags, self.shards[0].address, *words, env=environment)


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    with ExitStack() as stack:
        yield Watched(stack, tmp_path_factory.mktemp("prometheus"))


class WatchedCopies:
    """Three shards with two copies, and their etcd."""

    def __init__(self, stack, folder):
        keys, store = folder / "keys", f"127.0.0.1:{free_port()}"
        run(DEPLOY / "make-secrets.sh", keys, "127.0.0.1")
        self.etcd = start_etcd(stack, folder, f"http://{store}")
        flags = ["--replicas=2", f"--etcd={store}", "--name=watched"]
        self.shards = [Shard(stack, keys, more=flags) for _ in range(3)]
        addresses = [shard.address for shard in self.shards]
        embank.connect(addresses, tls_ca=keys / "tls.crt", token_file=keys / "token").close()
        self.prometheus = Prometheus(stack, folder, self.shards)
        eventually(lambda: self.prometheus.values("sum(embank_backups)") == [16])


@pytest.fixture(scope="module")
def copies(tmp_path_factory):
    with ExitStack() as stack:
        yield WatchedCopies(stack, tmp_path_factory.mktemp("copies"))


def test_the_alert_rules_pass_their_tests():
    tests = DEPLOY / "prometheus/alerts-test.yml"
    run(TOOLS / "promtool", "test", "rules", tests)
    alerts = set(re.findall(r"alert: (\w+)", ALERTS.read_text()))
    assert set(re.findall(r"alertname: (\w+)", tests.read_text())) == alerts
    assert set(re.findall(r"`(Embank\w+)`", (ROOT / "docs/monitoring.md").read_text())) == alerts


def test_promtool_accepts_the_metrics_and_the_manual_lists_them(watched, copies):
    nowhere = f"127.0.0.1:{free_port()}"
    flags = ["--table=t", f"--cluster={nowhere}", f"--to={nowhere}", "--every=1s"]
    flags.append("--metrics-listen=127.0.0.1:0")
    with running(BINARY, "mirror", *flags, stdout=subprocess.PIPE, text=True) as mirror:
        text = page_at(mirror.stdout.readline().split()[-1], "/metrics")
    text += page_at(watched.shards[0].metrics, "/metrics")
    pages = [text, page_at(copies.shards[0].metrics, "/metrics")]
    for page in pages:
        run(TOOLS / "promtool", "check", "metrics", input=page)
    served = set(re.findall(r"^# TYPE (embank_\w+)", "".join(pages), re.MULTILINE))
    assert set(re.findall(r"`(embank_\w+)", (ROOT / "docs/monitoring.md").read_text())) == served
    watched_by_alerts = re.findall(r"(?<!:)(embank_\w+?)(?:_bucket)?\b", ALERTS.read_text())
    assert set(watched_by_alerts) <= served


def test_prometheus_counts_what_was_done(watched):
    expected = {
        'sum(embank_rows_total{table="words", operation="read"})': 3 * STEPS * len(IDS),
        'sum(embank_rows_total{table="words", operation="written"})': 3 * STEPS * len(IDS),
        "max(embank_table_step)": 3 * STEPS,
        "sum(embank_table_stored_rows)": len(IDS),
        "sum(embank_partitions)": 16,
        'sum(embank_moves_total{result="sent"})': 5,
        'sum(embank_moves_total{result="received"})': 5,
        'sum(embank_state{state="ready"})': 3,
    }
    assert {query: watched.prometheus.values(query)[0] for query in expected} == expected


def test_every_query_of_the_dashboard_returns_data(watched, copies):
    text = DASHBOARD
    for name, value in ("$job", "embank"), ("$instance", ".+"), ("$__rate_interval", "5m"):
        text = text.replace(name, value)
    dashboard = json.loads(text)

    for variable in dashboard["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        assert watched.prometheus.get(f"label/{label}/values", **{"match[]": series})

    faults = []
    for panel in dashboard["panels"]:
        if panel["type"] == "row":
            cluster = copies if panel["title"] == "Two copies" else watched
        for target in panel.get("targets", []):
            found = cluster.prometheus.query(target["expr"])
            legend = set(re.findall(r"{{(\w+)}}", target["legendFormat"]))
            if not any(
                math.isfinite(float(s["value"][1])) and legend <= s["metric"].keys() for s in found
            ):
                faults.append(panel["title"])
    assert faults == []


def test_grpcurl_finds_the_services_and_asks_for_health(watched):
    services = watched.grpcurl("list", token="read-token").stdout.split()
    assert {"embank.v1.Shard", "grpc.health.v1.Health"} <= set(services)
    assert "rpc Lookup" in watched.grpcurl("describe", "embank.v1.Shard", token="token").stdout
    health = watched.grpcurl("grpc.health.v1.Health/Check", token="read-token")
    assert json.loads(health.stdout) == {"status": "SERVING"}
    report = watched.grpcurl("embank.v1.Shard/Describe", token="read-token")
    assert '"words"' in report.stdout
    assert "Unauthenticated" in watched.grpcurl("list").stdout


def test_the_alerts_notice_a_killed_shard(watched):
    """It is the last, because it breaks the cluster. Alerts that are still pending count."""
    prometheus, victim = watched.prometheus, watched.shards[1]
    down, lost = ("EmbankShardDown", victim.metrics), ("EmbankRowsLost", victim.metrics)
    missing = ("EmbankPartitionsMissing", None)
    eventually(lambda: not {down, lost, missing} & prometheus.alerts())
    victim.process.kill()
    eventually(lambda: {down, missing} <= prometheus.alerts())

    Shard(watched.stack, watched.keys, victim.address, victim.metrics)
    with pytest.raises(embank.DataLossError):
        watched.table[IDS]
    eventually(lambda: {down, lost, missing} & prometheus.alerts() == {lost, missing})


def test_the_alerts_notice_failovers_and_a_store_that_is_down(copies):
    prometheus = copies.prometheus
    failed_over, store_down = ("EmbankFailedOver", None), ("EmbankStoreDown", None)
    unprotected = ("EmbankPartitionsUnprotected", None)
    eventually(lambda: not {failed_over, store_down, unprotected} & prometheus.alerts())
    copies.shards[2].process.kill()
    eventually(lambda: failed_over in prometheus.alerts())
    eventually(lambda: prometheus.values("sum(embank_backups)") == [16])

    copies.shards[1].process.kill()  # The last shard has nowhere to put a second copy.
    eventually(lambda: prometheus.values("embank_unprotected_partitions") == [16])
    eventually(lambda: unprotected in prometheus.alerts())
    copies.etcd.kill()
    eventually(lambda: store_down in prometheus.alerts())
