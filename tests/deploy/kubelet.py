"""Stands in for a node and the cluster's DNS: it runs a namespace's pods as processes."""

import base64
import os
import re
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from containers import Host, volume
from polling import page_at

MISSING_IMAGE = "embank:missing"  # A pod with this image never starts.
BEFORE = "2020-01-01T00:00:00Z"  # Any time in the past serves as when a pod became ready.


class Pod:
    def __init__(self, kubelet, pod):
        self.kubelet, self.namespace, self.spec = kubelet, kubelet.namespace, pod["spec"]
        self.name = pod["metadata"]["name"]
        (self.settings,) = self.spec["containers"]
        self.user = self.spec["securityContext"]["runAsUser"]
        self.host = Host(kubelet.network, self.name)
        self.environment = self._environment()
        self.mounts = self._mounts(pod["metadata"]["uid"])
        self.container = self.kill_at = self.status = None
        self.started, self.restarts = False, 0
        if self.settings["image"] != MISSING_IMAGE:
            self.start()

    def _environment(self):
        values = {}
        for source in self.settings.get("envFrom", []):
            values |= self.namespace.get("ConfigMap", source["configMapRef"]["name"])["data"]
        fields = {"metadata.name": self.name, "spec.nodeName": self.namespace.name}
        for entry in self.settings.get("env", []):
            value = entry.get("value") or fields[entry["valueFrom"]["fieldRef"]["fieldPath"]]
            values[entry["name"]] = value
        return values

    def _mounts(self, uid):
        mounts = {"files": {}, "volumes": {}}
        sources = {source["name"]: source for source in self.spec.get("volumes", [])}
        for mount in self.settings.get("volumeMounts", []):
            source = sources[mount["name"]]
            if claim := source.get("persistentVolumeClaim"):
                folder = volume(self.kubelet.folder / claim["claimName"], self.user)
            else:
                folder = self.kubelet.folder / f"{uid}-{mount['name']}"
                self._project(source["projected"], folder)
            mounts["files" if mount.get("readOnly") else "volumes"][mount["mountPath"]] = folder
        return mounts

    def _project(self, projected, folder):
        folder.mkdir()
        folder.chmod(0o755)
        for source in projected["sources"] or []:
            data = self.namespace.get("Secret", source["secret"]["name"])["data"]
            for item in source["secret"]["items"]:
                path = folder / item["path"]
                path.write_bytes(base64.b64decode(data[item["key"]]))
                path.chmod(projected["defaultMode"])
                os.chown(path, 0, self.spec["securityContext"].get("fsGroup", 0))

    def execute(self, *command, environment=None):
        """Starts a command with this pod's network, files and environment."""
        environment = self.environment | (environment or {})
        return self.host.start(command, environment, user=self.user, **self.mounts)

    def start(self):
        def expand(word):
            return re.sub(r"\$\((\w+)\)", lambda name: self.environment[name[1]], word)

        words = [*self.settings["command"], *self.settings.get("args", [])]
        self.container, self.started = self.execute(*map(expand, words)), False

    def passes(self, probe):
        if probe not in self.settings:
            return True
        get = self.settings[probe]["httpGet"]
        port = {port["name"]: port["containerPort"] for port in self.settings["ports"]}[get["port"]]
        return page_at(f"{self.host.address}:{port}", get["path"]) is not None

    def look(self, grace):
        """Its status. `grace` is None unless it is being deleted."""
        code = self.container and self.container.process.poll()
        phase, ready = "Running" if self.container else "Pending", False
        if not self.container:
            phase = phase if grace is None else "Failed"
        elif code is not None and (grace is not None or self.spec["restartPolicy"] == "Never"):
            phase = "Failed" if code else "Succeeded"
        elif code is not None:
            self.restarts += 1
            self.start()
        elif grace is None:
            self.started = self.started or self.passes("startupProbe")
            ready = self.started and self.passes("readinessProbe")
        elif self.kill_at is None:
            self.container.signal(signal.SIGTERM)
            self.kill_at = time.monotonic() + grace
        elif time.monotonic() > self.kill_at:
            self.container.kill()
        return {
            "phase": phase,
            "podIP": self.host.address,
            "podIPs": [{"ip": self.host.address}],
            "conditions": [{"type": "Ready", "status": str(ready), "lastTransitionTime": BEFORE}],
        }


class Kubelet:
    def __init__(self, stack, namespace, network, folder):
        self.namespace, self.network, self.folder = namespace, network, folder
        self.kubernetes = namespace.kubernetes
        self.pods = {}  # By UID, also those that have ended.
        self.kubernetes.call("POST", "/api/v1/nodes", {"metadata": {"name": namespace.name}})
        self.stopping = threading.Event()
        work = stack.enter_context(ThreadPoolExecutor(1)).submit(self._work)
        stack.callback(work.result)
        stack.callback(self.stopping.set)

    def pod(self, prefix):
        """The latest whose name begins so."""
        return [pod for pod in list(self.pods.values()) if pod.name.startswith(prefix)][-1]

    def _work(self):
        try:
            while not self.stopping.wait(0.1):
                for pod in self.namespace.get("Pod")["items"]:
                    self._tend(pod)
                self._publish_names()
        finally:
            for pod in self.pods.values():
                pod.host.stack.close()

    def _tend(self, pod):
        metadata = pod["metadata"]
        path, uid = self.namespace.path("Pod", metadata["name"]), metadata["uid"]
        if uid not in self.pods:
            binding = {
                "metadata": {"name": metadata["name"]},
                "target": {"name": self.namespace.name},
            }
            if self.kubernetes.request("POST", f"{path}/binding", binding)[0].status >= 300:
                return  # It has been deleted since.
            self.pods[uid] = Pod(self, pod)
        ours, grace = self.pods[uid], metadata.get("deletionGracePeriodSeconds")
        status = ours.look(grace)
        if status != ours.status:
            ours.status = status
            self.kubernetes.request("PATCH", f"{path}/status", {"status": status})
        if status["phase"] in ("Succeeded", "Failed"):
            ours.host.stack.close()
            if grace is not None:
                at_once = {"gracePeriodSeconds": 0, "preconditions": {"uid": uid}}
                self.kubernetes.request("DELETE", path, at_once)

    def _publish_names(self):
        slices = f"/apis/discovery.k8s.io/v1/namespaces/{self.namespace.name}/endpointslices"
        suffix = f".{self.namespace.name}.svc.cluster.local"
        names = {}
        for found in self.kubernetes.call("GET", slices)["items"]:
            service = found["metadata"]["labels"]["kubernetes.io/service-name"]
            for endpoint in found["endpoints"] or []:
                if endpoint["conditions"]["ready"]:
                    names[f"{endpoint['hostname']}.{service}{suffix}"] = endpoint["addresses"][0]
        self.network.names.update(names)
        for name in list(self.network.names):
            if name.endswith(suffix) and name not in names:
                del self.network.names[name]
