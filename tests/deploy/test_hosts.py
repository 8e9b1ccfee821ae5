"""The commands of the Compose file, the systemd unit and the Slurm script, each on its host."""

import json
import os
import re
import shlex
import shutil
import signal
import string
import sys

import pytest

from containers import ENTRYPOINT, USER, Counter, Host, volume
from polling import eventually, page_at
from support import BINARY, DEPLOY, TOOLS, assert_example_learned, attempt, run

UNIT = (DEPLOY / "systemd/embank.service").read_text()


def named_host(stack, network, name):
    host = stack.enter_context(Host(network, name))
    network.names[name] = host.address
    return host


class Compose:
    """The project that these files make, after the first steps of compose.yaml's comment."""

    def __init__(self, stack, network, folder, *files):
        self.stack, self.network, self.folder = stack, network, folder
        shutil.copy(DEPLOY / "make-secrets.sh", folder)
        copy = shutil.copytree(
            DEPLOY / "compose", folder / "compose", ignore=shutil.ignore_patterns("secrets")
        )
        steps = re.findall(
            r"^#   (?!docker)(.*)", (copy / "compose.yaml").read_text(), re.MULTILINE
        )
        run("bash", "-ec", "\n".join(steps), cwd=copy)
        config = [TOOLS / "docker-compose", "--profile=trainer", "config", "--format=json"]
        environment = os.environ | {"COMPOSE_FILE": ":".join(files)}
        project = json.loads(run(*config, cwd=copy, env=environment))
        self.services, self.secrets = project["services"], project["secrets"]

    def start(self, name, command=None, host=None):
        service = self.services[name]
        own = (service["entrypoint"] or ENTRYPOINT) + (service["command"] or [])
        files = {s["target"]: self.secrets[s["source"]]["file"] for s in service.get("secrets", [])}
        volumes = {
            v["target"]: volume(self.folder / v["source"]) for v in service.get("volumes", [])
        }
        host = host or named_host(self.stack, self.network, name)
        return host.start(command or own, service.get("environment"), files=files, volumes=volumes)

    def is_healthy(self, name, host):
        _, *check = self.services[name]["healthcheck"]["test"]
        return self.start(name, check, host).process.wait() == 0

    def start_shards(self):
        shards = self.services["trainer"]["depends_on"]
        hosts = {name: named_host(self.stack, self.network, name) for name in shards}
        assert not self.is_healthy("shard-0", hosts["shard-0"])
        containers = [self.start(name, host=host) for name, host in hosts.items()]
        eventually(lambda: all(self.is_healthy(name, host) for name, host in hosts.items()))
        return containers


def stop_together(containers):
    for container in containers:
        container.signal(signal.SIGTERM)
    for container in containers:
        container.output()


def test_compose_trains_and_keeps_the_rows_through_down_and_up(stack, network, tmp_path):
    compose = Compose(stack, network, tmp_path, "compose.yaml")
    shards = compose.start_shards()
    assert_example_learned(compose.start("trainer").output())
    counter = Counter(compose.start("trainer", Counter.COMMAND))
    stop_together(shards)
    compose.start_shards()
    counter.finish()


def test_compose_with_two_copies_keeps_the_rows_through_down_up_and_a_kill(
    stack, network, tmp_path
):
    compose = Compose(stack, network, tmp_path, "compose.yaml", "two-copies.yaml")
    one_copy = re.findall(r"^    - (--\S+)", (DEPLOY / "compose/compose.yaml").read_text(), re.M)
    assert set(one_copy) < set(compose.services["shard-0"]["command"])
    compose.start("etcd", [TOOLS / "etcd", *compose.services["etcd"]["command"]])
    shards = compose.start_shards()
    counter = Counter(compose.start("trainer", Counter.COMMAND))
    stop_together(shards)
    shards = compose.start_shards()
    compose.start("trainer", ["embank", "status", "--wait"]).output()
    shards[0].kill()
    counter.finish()


def test_systemd_accepts_the_unit(tmp_path):
    if not shutil.which("systemd-analyze"):
        pytest.skip("needs systemd-analyze")
    unit = tmp_path / "embank.service"
    unit.write_text(UNIT.replace("/usr/local/bin/embank", str(BINARY)))
    done = attempt("systemd-analyze", "verify", unit)
    assert (done.returncode, done.stdout) == (0, "")  # An unknown setting is only a warning.


def test_the_units_command_keeps_the_rows_through_a_restart(stack, network, tmp_path):
    hosts = [named_host(stack, network, name) for name in ("ps0", "ps1")]
    run(DEPLOY / "make-secrets.sh", tmp_path / "etc", "ps0", "ps1")
    files = {"/etc/embank": tmp_path / "etc"}
    run("chgrp", "-R", str(USER), tmp_path / "etc")
    run("chmod", "-R", "g+rX", tmp_path / "etc")
    line = re.search(r"^ExecStart=/usr/local/bin/(.*)", UNIT.replace("\\\n", ""), re.MULTILINE)[1]
    variables = {"STATE_DIRECTORY": "/state"}
    command = shlex.split(string.Template(line).substitute(variables, FLAGS="--partitions=8"))

    def start(host):
        return host.start(command, files=files, volumes={"/state": volume(tmp_path / host.name)})

    first, _ = map(start, hosts)
    environment = {
        "EMBANK_CLUSTER": "ps0:7070,ps1:7070",
        "EMBANK_TLS_CA": "/etc/embank/tls.crt",
        "EMBANK_TOKEN_FILE": "/etc/embank/token",
    }
    counter = Counter(
        named_host(stack, network, "trainer").start(Counter.COMMAND, environment, files=files)
    )
    first.signal(signal.SIGTERM)
    first.output()
    start(hosts[0])
    counter.finish()
    assert "\nembank_partitions 4\n" in page_at(f"{hosts[0].address}:7071", "/metrics")


# Runs the command in each node's namespace. Its tasks die with it, as Slurm's do.
SRUN = """#!/bin/bash
while [[ $1 == --* ]]; do shift; done
for node in $NAMESPACES; do
  setpriv --pdeathsig=KILL ip netns exec "$node" "$@" &
  tasks+=($!)
done
for task in "${tasks[@]}"; do wait "$task" || exit; done
"""


@pytest.fixture
def slurm_job(stack, network, tmp_path):
    nodes = [named_host(stack, network, name) for name in ("node1", "node2")]
    programs = tmp_path / "bin"
    programs.mkdir()
    (programs / "embank").symlink_to(BINARY)
    for name, text in ("srun", SRUN), ("scontrol", "#!/bin/sh\necho node1; echo node2\n"):
        (programs / name).write_text(text)
        (programs / name).chmod(0o755)
    environment = os.environ | {
        "PATH": f"{programs}:{os.environ['PATH']}",
        "NAMESPACES": " ".join(node.namespace for node in nodes),
        "SLURM_JOB_ID": "12",
        "SLURM_JOB_NODELIST": "node[1-2]",
        "SLURM_JOB_NUM_NODES": "2",
    }
    with_our_names = 'mount --bind "$0" /etc/resolv.conf && exec "$@"'
    batch = ["unshare", "--mount", "sh", "-c", with_our_names, network.resolver]

    def submit(*command):
        done = attempt(*batch, DEPLOY / "slurm/train.sh", *command, cwd=tmp_path, env=environment)
        assert not list(tmp_path.glob(".embank*")), "the job's credentials are left"
        return done

    return submit


def test_a_slurm_job_trains_on_every_node(slurm_job):
    done = slurm_job(sys.executable, DEPLOY / "train.py")
    assert done.returncode == 0, done.stdout
    assert done.stdout.count("step 200:") == 2
    assert_example_learned(done.stdout)


def test_a_slurm_job_ends_with_the_trainers_status(slurm_job):
    assert slurm_job("sh", "-c", "exit 7").returncode == 7
