"""What the chart renders, as a real API server takes it. No pod runs here."""

import re

import pytest

from kubernetes import CHART
from support import TOOLS, run

EVERY_OPTION = {
    "gpu": {"enabled": True, "memory": "70Gi"},
    "persistence": {"size": "1Ti", "storageClass": "fast"},
    "image": {"repository": "team/embank", "pullSecrets": ["pull"]},
    "tls__existingSecret": "own-tls",
    "tokens": {"existingSecret": "own-tokens", "readToken": False},
    "cpu": "1500m",
    "user": None,
    "nodeSelector": {"pool": "memory"},
    "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}],
    "affinity": {
        "podAntiAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution": [
                {"topologyKey": "kubernetes.io/hostname", "labelSelector": {}}
            ]
        }
    },
    "topologySpreadConstraints": [
        {
            "maxSkew": 1,
            "topologyKey": "zone",
            "whenUnsatisfiable": "DoNotSchedule",
            "labelSelector": {},
        }
    ],
    "priorityClassName": "high",
    "runtimeClassName": "nvidia",
    "podAnnotations": {"note": "yes"},
    "podLabels": {"team": "ads"},
    "extraArgs": ["--quiet"],
    "extraEnv": [{"name": "LD_LIBRARY_PATH", "value": "/opt/a: b"}],
}

TWO_COPIES = {"copies": 2, "etcd__endpoints": ["etcd-0:2379", "etcd-1:2379"]}


def render(namespace, **values):
    """Each kind's objects, hooks too, after a strict dry run."""
    objects = {}
    for text in namespace.helm("template", **values).split("---\n")[1:]:
        kind = re.search(r"^kind: (\w+)", text, re.MULTILINE)[1]
        objects.setdefault(kind, []).append(namespace.create(kind, text, "dryRun=All"))
    return objects


def shard_pod(objects):
    return objects["StatefulSet"][0]["spec"]["template"]["spec"]


def zone_field(shard):
    (zone,) = [entry for entry in shard["env"] if entry["name"] == "ZONE"]
    return zone["valueFrom"]["fieldRef"]["fieldPath"]


def test_helm_lint_has_no_complaint():
    assert "0 chart(s) failed" in run(TOOLS / "helm", "lint", "--strict", CHART)


def test_the_limit_for_tables_and_the_grace_period_follow_the_memory(namespace):
    pod = shard_pod(render(namespace, memory="100Gi", persistence__size="200Gi"))
    (shard,) = pod["containers"]
    assert shard["resources"]["limits"] == {"memory": "100Gi"}
    assert shard["resources"]["requests"]["memory"] == "100Gi"
    assert "--memory-limit=91648MiB" in shard["args"]  # 89.5 GiB.
    assert 91648 / 50 < pod["terminationGracePeriodSeconds"] < 2 * 91648 / 50


def test_every_option_reaches_the_pod(namespace):
    objects = render(namespace, **EVERY_OPTION)
    pod = shard_pod(objects)
    (shard,) = pod["containers"]
    assert "Secret" not in objects
    secrets = [source["secret"] for source in pod["volumes"][0]["projected"]["sources"]]
    assert [(s["name"], len(s["items"])) for s in secrets] == [("own-tls", 3), ("own-tokens", 1)]
    assert shard["image"] == "team/embank:0.1.0-cuda"
    assert shard["resources"]["limits"]["nvidia.com/gpu"] == "1"
    assert {"--device=cuda:0", "--memory-limit=71680MiB", "--quiet"} <= set(shard["args"])
    assert pod["terminationGracePeriodSeconds"] > 71680 / 50
    assert EVERY_OPTION["extraEnv"][0] in shard["env"]
    assert "runAsUser" not in pod["securityContext"]
    for name in EVERY_OPTION.keys() & {*pod, "affinity", "tolerations", "runtimeClassName"}:
        assert pod[name] == EVERY_OPTION[name]


def test_the_autoscaler_may_evict_only_shards_whose_rows_are_elsewhere_too(namespace):
    key = "cluster-autoscaler.kubernetes.io/safe-to-evict"
    for values, expected in [
        ({}, "false"),
        ({"podAnnotations": {key: "true"}}, "true"),
        ({"checkpoint__existingClaim": "saved"}, None),
        (TWO_COPIES, None),
    ]:
        template = render(namespace, **values)["StatefulSet"][0]["spec"]["template"]
        assert template["metadata"]["annotations"].get(key) == expected


def test_a_mirror_needs_no_secrets_and_a_tables_name_stays_text(namespace):
    mirror = {"tables": ["$(HOME): a"], "source": {"cluster": "ps0:7070"}}
    (deployment,) = render(namespace, mirror=mirror, insecure=True)["Deployment"]
    assert "--table=$$(HOME): a" in deployment["spec"]["template"]["spec"]["containers"][0]["args"]


def test_hooks_get_the_token_but_not_the_private_key(namespace):
    drain, add = render(namespace)["Job"]
    for job in drain, add:
        sources = job["spec"]["template"]["spec"]["volumes"][0]["projected"]["sources"]
        assert [item["key"] for s in sources for item in s["secret"]["items"]] == [
            "ca.crt",
            "token",
        ]


def test_shards_without_a_volume_are_neither_restarted_nor_evicted(namespace):
    objects = render(namespace, persistence__enabled=False, insecure=True)
    assert objects["StatefulSet"][0]["spec"]["updateStrategy"]["type"] == "OnDelete"
    assert objects["PodDisruptionBudget"][0]["spec"]["maxUnavailable"] == 0
    assert "Secret" not in objects
    assert "--insecure" in shard_pod(objects)["containers"][0]["args"]


def test_two_copies_go_to_different_nodes(namespace):
    pod = shard_pod(render(namespace, **TWO_COPIES))
    (shard,) = pod["containers"]
    flags = f"--replicas=2 --etcd=etcd-0:2379,etcd-1:2379 --name={namespace.name}.embank"
    assert f"{flags} --zone $(ZONE) --data-dir" in " ".join(shard["args"])
    assert zone_field(shard) == "spec.nodeName"
    spread = [constraint["topologyKey"] for constraint in pod["topologySpreadConstraints"]]
    assert spread == ["kubernetes.io/hostname", "topology.kubernetes.io/zone"]


def test_every_option_of_two_copies_reaches_the_pod(namespace):
    values = {
        "etcd__name": "ads",
        "etcd__existingSecret": "store",
        "etcd__clientCertificate": False,
    }
    values |= {"lease": "5s", "zoneLabel": "example.com/rack"}
    values |= {"insecure": True, "persistence__enabled": False}
    spread = EVERY_OPTION["topologySpreadConstraints"]
    pod = shard_pod(render(namespace, **TWO_COPIES, **values, topologySpreadConstraints=spread))
    (shard,) = pod["containers"]
    assert {"--name=ads", "--lease=5s"} <= set(shard["args"])
    assert [flag for flag in shard["args"] if flag.startswith("--etcd-")] == [
        f"--etcd-ca={shard['volumeMounts'][0]['mountPath']}/ca.crt"
    ]
    (source,) = pod["volumes"][0]["projected"]["sources"]
    assert source["secret"] == {"name": "store", "items": [{"key": "ca.crt", "path": "ca.crt"}]}
    assert zone_field(shard) == "metadata.labels['example.com/rack']"
    assert pod["topologySpreadConstraints"] == spread


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"replica": 5}, "replica"),
        ({"replicas": 0}, "replicas"),
        ({"replicas": 9, "partitions": 8}, "9 shards cannot share 8 partitions"),
        ({"memory": "8GB"}, "memory"),
        ({"memory": "512Mi"}, "at least 1Gi"),
        ({"memory": "64Gi"}, "persistence.size is 32Gi"),
        ({"gpu__enabled": True}, "needs gpu.memory"),
        ({"insecure": True, "tls__existingSecret": "own"}, "insecure uses no Secret"),
        ({"checkpoint__path": "step-9"}, "needs checkpoint.existingClaim"),
        ({"checkpoint__dtype": "int8"}, "needs checkpoint.existingClaim"),
        ({"mirror__tables": ["t"]}, "needs mirror.source.cluster"),
        ({"mirror__dtype": "int4"}, "dtype"),
        ({"copies": 3}, "copies"),
        ({"copies": 2}, "needs etcd.endpoints"),
        ({"etcd__endpoints": ["etcd:2379"]}, "set copies=2"),
        (TWO_COPIES | {"replicas": 1}, "at least 2 shards"),
        (TWO_COPIES | {"checkpoint__existingClaim": "saved"}, "keep one copy"),
        (TWO_COPIES | {"etcd__endpoints": ["https://etcd:2379"]}, "write each as HOST:PORT"),
        (TWO_COPIES | {"lease": "6m"}, "from 100ms to 5m"),
    ],
)
def test_values_that_cannot_work_are_refused(namespace, values, cause):
    done = namespace.try_helm("template", **values)
    assert done.returncode != 0
    assert cause in done.stdout
