# How many shards. Change it with `helm upgrade`, which moves the rows; `kubectl scale` does not.
replicas: 3

# Of each row, 1 or 2. With 2, any one shard may die. That needs etcd, and twice the memory.
# It is fixed for the life of a release.
copies: 1

# For two copies. The chart does not install etcd.
etcd:
  endpoints: [] # HOST:PORT of each member.
  name: "" # The cluster's name there. By default NAMESPACE.RELEASE.
  existingSecret: "" # A Secret with etcd's ca.crt. Without one, there is no TLS to etcd.
  clientCertificate: true # Whether that Secret also has tls.crt and tls.key, to show to etcd.

# With two copies, how long a shard may be silent before its backups take over. By default 2s.
lease: ""
# A row's two copies go to different nodes, or with this to pods that differ in this label, such as
# topology.kubernetes.io/zone. The label must be on the pod: a pod cannot read its node's.
zoneLabel: ""

# Built from deploy/Dockerfile. None is published, so push it where the nodes can pull it.
image:
  repository: embank
  tag: "" # The chart's appVersion, with -cuda after it if gpu.enabled.
  pullPolicy: IfNotPresent
  pullSecrets: [] # Names.

# Each shard's request and limit, in Mi, Gi or Ti. Its tables get 90% of that, less 512 MiB.
memory: 8Gi
# Each shard's request. There is no limit, because a throttled shard delays every step.
cpu: 2

# A power of two, at least the number of shards there will ever be. Fixed when the cluster forms.
partitions: 256

# One GPU for each shard, which then holds its rows there.
gpu:
  enabled: false
  memory: "" # What tables may take of the card, such as 70Gi. Required if enabled.
  resource: nvidia.com/gpu

# A volume for each shard, which keeps its rows through a restart. It is no backup.
persistence:
  enabled: true
  size: 32Gi # At least 1.5 times the tables' memory. Hard to change later, so leave room.
  storageClass: ""
  # The least that the volume writes. The grace period allows for a full shard at this speed.
  mebibytesPerSecond: 50

tls:
  # A Secret with tls.crt, tls.key and ca.crt, for *.NAME.NAMESPACE.svc.CLUSTER_DOMAIN.
  # Without one, the chart makes a certificate that lasts ten years, and keeps it through upgrades.
  existingSecret: ""

tokens:
  # A Secret with the keys token and read-token. Without one, the chart makes both, and keeps them.
  existingSecret: ""
  readToken: true # Whether the shards accept read-token, which allows only lookups and status.

# No TLS and no token: whoever reaches the port can read and change the tables.
insecure: false

# Serves lookups read-only from a checkpoint, on a volume that every shard can mount.
checkpoint:
  existingClaim: ""
  path: "" # The checkpoint's folder within the volume.
  dtype: "" # Serves its tables in this type, such as int8.

# Keeps frozen copies of another cluster's tables fresh on this release's shards.
mirror:
  tables: [] # Names. With none, there is no mirror.
  dtype: "" # Of the copies, such as int8. By default each table's own.
  every: 1s
  memory: 512Mi
  source:
    cluster: "" # Its shards' addresses, with commas between them. One member is enough.
    tlsSecret: "" # A Secret with its ca.crt, and
    tokenSecret: "" # one with its token. Leave both out if it is insecure.

resharding:
  timeoutSeconds: 600 # How long a hook waits for a shard to start, or for a move that stands still.

# For the Prometheus Operator. The pods carry prometheus.io annotations in any case.
podMonitor:
  enabled: false
  labels: {}

clusterDomain: cluster.local
user: 65532 # And group. Null leaves both to the platform.

# For the pods of hooks and the mirror too.
nodeSelector: {}
tolerations: []

# For the shards only.
affinity: {}
topologySpreadConstraints: [] # With two copies, by default over nodes and zones.
priorityClassName: ""
runtimeClassName: ""
podAnnotations: {}
podLabels: {}
extraArgs: [] # For `embank serve`.
extraEnv: [] # As in a container: each has a name, and a value or a valueFrom.
