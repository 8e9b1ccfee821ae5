"""Helm and Kubernetes' own controllers at work on the chart, with its pods running as processes."""

import json
import re
import shutil
import signal
from pathlib import Path
from subprocess import PIPE

import pytest

import embank
from containers import GATEWAY, USER, Counter, Host, volume
from kubelet import MISSING_IMAGE, Kubelet
from polling import eventually
from support import BINARY, DEPLOY, assert_example_learned, free_port, run, running, start_etcd

EXAMPLE_JOB = (DEPLOY / "kubernetes/training-job.yaml").read_text()


class Release:
    def __init__(self, stack, namespace, network, folder):
        self.stack, self.namespace, self.network = stack, namespace, network
        self.kubelet = Kubelet(stack, namespace, network, folder)
        self.helm, self.try_helm = namespace.helm, namespace.try_helm

    def install(self, **values):
        self.helm("install", memory="1Gi", partitions=16, **values)

    def upgrade(self, **values):
        self.helm("upgrade", "--reuse-values", **values)

    def client(self, *command, token="token", **mounts):
        """Runs on a host of its own, with the ConfigMap and the first shard's secrets."""
        host = self.stack.enter_context(Host(self.network, "client"))
        environment = self.namespace.get("ConfigMap", "embank")["data"] | {
            "EMBANK_TLS_CA": "/etc/embank/ca.crt",
            "EMBANK_TOKEN_FILE": f"/etc/embank/{token}",
        }
        files = self.kubelet.pod("embank-0").mounts["files"]
        return host.start(command, environment, files=files, **mounts)

    def python(self, code, **options):
        code = f"import embank; client = embank.connect(); {code}"
        return self.client("python3", "-c", code, **options)

    def status(self):
        return json.loads(self.client("embank", "status", "--json").output())["shards"]

    def protected(self):
        """The status, once every partition has two copies."""
        return json.loads(self.client("embank", "status", "--json", "--wait").output())

    def partitions(self):
        return {s["address"].split(".")[0]: s["partitions"] for s in self.status()}

    def await_shards(self, count):
        """Until there are just so many pods, all ready and of the present template."""

        def settled():
            found = self.namespace.get("StatefulSet", "embank")
            status = found["status"]
            counts = {status.get(key) for key in ("replicas", "readyReplicas", "updatedReplicas")}
            is_current = status.get("observedGeneration") == found["metadata"]["generation"]
            return is_current and counts == {count}

        eventually(settled)

    def starts(self):
        """The name of each shard's pod that there has been, once for each time it started."""
        pods = [p for p in list(self.kubelet.pods.values()) if p.settings["name"] == "shard"]
        return sorted(pod.name for pod in pods for _ in range(1 + pod.restarts))

    def hook_log(self):
        return self.kubelet.pod("embank-reshard").container.log.read_text()


@pytest.fixture
def release(network, stack, namespace, tmp_path):
    return Release(stack, namespace, network, tmp_path)


def test_growing_rolling_back_restarting_and_shrinking_lose_no_update(release):
    release.install(replicas=2)
    assert release.partitions() == {"embank-0": 8, "embank-1": 8}
    trainer = Counter(release.client(*Counter.COMMAND))

    release.upgrade(replicas=4)
    assert release.partitions() == {f"embank-{i}": 4 for i in range(4)}
    release.helm("rollback", "1")
    release.await_shards(2)
    assert release.partitions() == {"embank-0": 8, "embank-1": 8}
    assert release.starts() == [f"embank-{i}" for i in range(4)]
    trainer.await_a_step()

    release.upgrade(memory="2Gi")  # Each pod comes back at another IP address.
    release.await_shards(2)
    assert release.starts().count("embank-0") == release.starts().count("embank-1") == 2
    trainer.await_a_step()

    release.upgrade(replicas=1)
    release.await_shards(1)
    assert release.partitions() == {"embank-0": 16}
    trainer.finish()


def test_two_copies_lose_no_update_to_a_kill_restarts_or_resharding(release, stack, tmp_path):
    keys, etcd = tmp_path / "keys", f"{GATEWAY}:{free_port()}"
    run(DEPLOY / "make-secrets.sh", keys, GATEWAY)
    shutil.copy(keys / "tls.crt", keys / "ca.crt")
    data = {file.name: file.read_text() for file in keys.glob("*.*")}
    release.namespace.create("Secret", {"metadata": {"name": "store"}, "stringData": data})
    tls = [f"--cert-file={keys}/tls.crt", f"--key-file={keys}/tls.key"]
    tls += ["--client-cert-auth", f"--trusted-ca-file={keys}/ca.crt"]
    start_etcd(stack, tmp_path, f"https://{etcd}", *tls)

    release.install(replicas=2, copies=2, etcd={"endpoints": [etcd], "existingSecret": "store"})
    trainer = Counter(release.client(*Counter.COMMAND))
    release.upgrade(replicas=3)
    assert sorted(release.partitions().values()) == [5, 5, 6]

    victim = release.kubelet.pod("embank-0")
    victim.container.signal(signal.SIGKILL)
    eventually(lambda: victim.restarts == 1 and victim.passes("readinessProbe"))
    assert release.protected()["failovers"] == 1
    trainer.await_a_step()

    release.upgrade(memory="2Gi")
    release.await_shards(3)
    assert len(release.starts()) == 3 + 1 + 3
    trainer.await_a_step()

    release.upgrade(replicas=2)
    release.await_shards(2)
    status = release.protected()
    assert [(shard["partitions"], shard["backups"]) for shard in status["shards"]] == [(8, 8)] * 2
    assert status["failovers"] == 1  # A planned stop is none.
    trainer.finish()

    assert "copies cannot change" in release.try_helm("upgrade", "--reset-values").stdout
    renamed = release.try_helm("upgrade", "--reuse-values", etcd__name="other")
    assert "etcd.name cannot change" in renamed.stdout


def test_a_drain_that_fails_stops_the_shrink(release):
    release.install(replicas=2)
    # 750 MiB, on two shards with 409 MiB for tables.
    create = "client.create_table('{}', 750 * 1024, 256, optimizer=embank.SGD(lr=1))"
    release.python(create.format("large") + "[7] = [5] * 256").output()
    too_much = release.python(create.format("more"))
    assert too_much.process.wait() != 0
    assert "MemoryError" in too_much.log.read_text()

    assert release.try_helm("upgrade", "--reuse-values", replicas=1).returncode != 0
    assert "nothing was moved" in release.hook_log()
    assert release.namespace.get("StatefulSet", "embank")["spec"]["replicas"] == 2
    assert release.partitions() == {"embank-0": 8, "embank-1": 8}
    assert release.python("print(client.table('large')[7].sum())").output() == "1280.0\n"

    process = Path(f"/proc/{release.kubelet.pod('embank-0').container.pid()}/status").read_text()
    assert 375 < int(re.search(r"VmHWM:\s*(\d+) kB", process)[1]) / 1024 < 1024 - 400
    assert re.search(r"Uid:\s*(\d+)", process)[1] == str(USER)


def test_shards_that_do_not_start_cannot_be_removed_but_can_be_mended(release):
    release.helm("install", "--no-hooks", replicas=2, image__tag=MISSING_IMAGE.split(":")[1])
    eventually(lambda: len(release.starts()) == 2)
    # Only the hook gets the good image.
    assert release.try_helm("upgrade", replicas=1).returncode != 0
    assert "cannot tell which shards hold rows" in release.hook_log()

    release.helm("upgrade", "--wait", replicas=2)
    assert release.partitions() == {"embank-0": 128, "embank-1": 128}


def test_the_example_job_trains_with_secrets_of_the_users_own(release, tmp_path):
    namespace, keys = release.namespace, tmp_path / "keys"
    run(DEPLOY / "make-secrets.sh", keys, f"*.embank.{namespace.name}.svc.cluster.local")
    shutil.copy(keys / "tls.crt", keys / "ca.crt")
    for name, files in [("embank-tls", "*.*"), ("embank-tokens", "*token")]:
        data = {file.name: file.read_text() for file in keys.glob(files)}
        namespace.create("Secret", {"metadata": {"name": name}, "stringData": data})
    secrets = {"tls__existingSecret": "embank-tls", "tokens__existingSecret": "embank-tokens"}
    release.install(replicas=2, **secrets)

    namespace.create("Job", EXAMPLE_JOB)
    eventually(lambda: namespace.get("Job", "embank-training")["status"].get("conditions"))
    assert_example_learned(release.kubelet.pod("embank-training").container.output())

    reader = release.python(
        "t = client.table('example'); print(t.step, flush=True); t[0] = t[1]", token="read-token"
    )
    assert reader.process.wait() != 0
    assert re.match(r"200\n.*the token is read-only", reader.log.read_text(), re.DOTALL)


def test_a_killed_shard_keeps_its_name_and_a_restore_heals_it(release, tmp_path):
    release.install(replicas=2)
    disk = {"/saved": volume(tmp_path / "saved")}
    save = "client.create_table('t', 100, 1)[7] = [5]; client.save('/saved/1')"
    release.python(save, volumes=disk).output()

    release.await_shards(2)
    victim = release.kubelet.pod("embank-1")
    victim.container.signal(signal.SIGKILL)
    eventually(lambda: victim.restarts == 1 and victim.started)
    eventually(lambda: sorted(s["state"] for s in release.status()) == ["lost", "ready"])
    assert victim.passes("livenessProbe")
    assert not victim.passes("readinessProbe")

    release.client("embank", "restore", "/saved/1", volumes=disk).output()
    release.await_shards(2)
    assert release.python("print(client.table('t')[7])").output() == "[5.]\n"


def test_a_release_serves_a_checkpoint_from_a_volume(release, tmp_path):
    claim = volume(tmp_path / "trained")
    save = (
        "import embank; c = embank.connect(); c.create_table('t', 100, 1)[7] = [5]; c.save('/v/9')"
    )
    with Host(release.network, "trainer") as host:
        local = ["embank", "local", "--shards=1", "--", "python3", "-c", save]
        host.start(local, volumes={"/v": claim}).output()

    release.install(
        replicas=2, checkpoint={"existingClaim": "trained", "path": "9", "dtype": "int8"}
    )
    release.await_shards(2)
    lookup = "print(client.table('t')[7])"
    assert release.python(lookup, token="read-token").output() == "[5.]\n"
    assert release.partitions() == {"embank-0": 8, "embank-1": 8}

    release.kubelet.pod("embank-0").container.signal(signal.SIGKILL)
    eventually(lambda: release.starts().count("embank-0") == 2)
    assert release.python(lookup, token="read-token").output() == "[5.]\n"
    assert "do not reshard" in release.try_helm("upgrade", "--reuse-values", replicas=1).stdout
    for other in {"path": "10"}, {"dtype": "float8"}:
        refused = release.try_helm("upgrade", "--reuse-values", checkpoint=other)
        assert "another checkpoint" in refused.stdout
    assert release.try_helm("upgrade", "--reuse-values").returncode == 0


def test_a_release_mirrors_a_cluster_with_other_secrets(release, stack, tmp_path):
    keys = tmp_path / "keys"
    run(DEPLOY / "make-secrets.sh", keys, GATEWAY)
    secrets = {"ca.crt": (keys / "tls.crt").read_text(), "token": (keys / "token").read_text()}
    release.namespace.create("Secret", {"metadata": {"name": "source"}, "stringData": secrets})
    flags = [
        f"--tls-cert={keys}/tls.crt",
        f"--tls-key={keys}/tls.key",
        f"--token-file={keys}/token",
    ]
    shard = running(BINARY, "serve", f"--listen={GATEWAY}:0", *flags, stdout=PIPE, text=True)
    address = stack.enter_context(shard).stdout.readline().split()[-1]
    client = embank.connect([address], tls_ca=keys / "tls.crt", token_file=keys / "token")

    source = {"cluster": address, "tlsSecret": "source", "tokenSecret": "source"}
    release.install(replicas=2, mirror={"tables": ["t"], "dtype": "int8", "source": source})
    table = client.create_table("t", 100, 1)
    look = "print([(table.dtype, table[7].item()) for table in client.tables()])"
    for value in 5.0, 6.0:
        table[7] = [value]
        expected = f"{[('int8', value)]}\n"
        eventually(lambda: release.python(look, token="read-token").output() == expected)  # noqa: B023
