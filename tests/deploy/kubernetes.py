"""A real etcd, API server and controller manager."""

import http.client
import json
import os
import secrets
import ssl
import subprocess

from polling import eventually
from support import DEPLOY, TOOLS, attempt, free_port, run, running, start_etcd

CHART = DEPLOY / "helm/embank"
CONTROLLERS = "statefulset,deployment,replicaset,job,endpointslice,garbagecollector,serviceaccount"


class Kubernetes:
    def __init__(self, stack, folder):
        self.folder = folder
        self.port, self.token = free_port(), secrets.token_hex()
        keys = folder / "keys"
        run(DEPLOY / "make-secrets.sh", keys, "127.0.0.1")
        self.tls = ssl.create_default_context(cafile=keys / "tls.crt")
        (folder / "users.csv").write_text(f"{self.token},admin,admin,system:masters\n")
        self.config = self._write_config(keys / "tls.crt")

        def start(program, *flags):
            log = stack.enter_context((folder / f"{program}.log").open("w"))
            return stack.enter_context(running(TOOLS / program, *flags, stdout=log, stderr=log))

        etcd = f"http://127.0.0.1:{free_port()}"
        start_etcd(stack, folder, etcd)
        self.server = start(
            "kube-apiserver",
            f"--etcd-servers={etcd}",
            f"--secure-port={self.port}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--tls-cert-file={keys}/tls.crt",
            f"--tls-private-key-file={keys}/tls.key",
            f"--token-auth-file={folder}/users.csv",
            f"--service-account-key-file={keys}/tls.crt",
            f"--service-account-signing-key-file={keys}/tls.key",
            "--service-account-issuer=test",
            "--service-cluster-ip-range=10.79.0.0/24",
        )
        eventually(self._is_ready, 120)
        start(
            "kube-controller-manager",
            f"--kubeconfig={self.config}",
            f"--controllers={CONTROLLERS}",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=200",
        )

    def _write_config(self, certificate):
        server = f"https://127.0.0.1:{self.port}"
        cluster = {"server": server, "certificate-authority": str(certificate)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": self.token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        }
        path = self.folder / "kubeconfig"
        path.touch(mode=0o600)
        path.write_text(json.dumps(config))
        return path

    def _is_ready(self):
        assert self.server.poll() is None, (self.folder / "kube-apiserver.log").read_text()
        try:
            return self.request("GET", "/readyz")[0].status == 200
        except ConnectionError:
            return False

    def request(self, method, path, body=None):
        """The reply and its text. `body` is an object, or YAML."""
        kind = "merge-patch+json" if method == "PATCH" else "yaml"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": f"application/{kind}"}
        connection = http.client.HTTPSConnection("127.0.0.1", self.port, context=self.tls)
        try:
            text = json.dumps(body) if isinstance(body, dict) else body
            connection.request(method, path, text, headers)
            reply = connection.getresponse()
            return reply, reply.read().decode()
        finally:
            connection.close()

    def call(self, method, path, body=None):
        """Fails on a warning too, which is how a workload's breach of pod security is reported."""
        reply, text = self.request(method, path, body)
        assert reply.status < 300, text
        assert not reply.getheader("Warning"), reply.getheader("Warning")
        return json.loads(text)


class Namespace:
    """Under the strictest Pod Security Standard, with one release, named embank."""

    def __init__(self, kubernetes, name):
        self.kubernetes, self.name = kubernetes, name
        labels = {f"pod-security.kubernetes.io/{m}": "restricted" for m in ("enforce", "warn")}
        namespace = {"metadata": {"name": name, "labels": labels}}
        kubernetes.call("POST", "/api/v1/namespaces", namespace)

    def path(self, kind, name=""):
        groups = {"StatefulSet": "apps", "Deployment": "apps"}
        groups |= {"Job": "batch", "PodDisruptionBudget": "policy"}
        root = f"/apis/{groups[kind]}" if kind in groups else "/api"
        return f"{root}/v1/namespaces/{self.name}/{kind.lower()}s/{name}".rstrip("/")

    def get(self, kind, name=""):
        return self.kubernetes.call("GET", self.path(kind, name))

    def create(self, kind, body, query=""):
        return self.kubernetes.call(
            "POST", f"{self.path(kind)}?fieldValidation=Strict&{query}", body
        )

    def try_helm(self, verb, *words, **values):
        """A `__` in a value's name stands for a dot."""
        chart = [CHART] if verb in ("template", "install", "upgrade") else []
        command = [os.environ.get("EMBANK_TEST_HELM", TOOLS / "helm"), verb, "embank", *chart]
        command += [*words, f"--namespace={self.name}", f"--kubeconfig={self.kubernetes.config}"]
        for name, value in values.items():
            command.append(f"--set-json={name.replace('__', '.')}={json.dumps(value)}")
        home = {"HOME": self.kubernetes.folder}
        return attempt(*command, env=home, stdin=subprocess.DEVNULL)

    def helm(self, verb, *words, **values):
        done = self.try_helm(verb, *words, **values)
        assert done.returncode == 0, done.stdout
        return done.stdout
