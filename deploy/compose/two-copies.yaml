# Keeps two copies of each row, so that any one shard may die. With the secrets of compose.yaml:
#
#   export COMPOSE_FILE=compose.yaml:two-copies.yaml
#   docker compose up --detach
#   docker compose run --rm trainer
#
# The volumes of a cluster with one copy are of no use to it: `docker compose down --volumes` first.

x-shard: &shard
  command: # Compose replaces a command whole, so this begins with that of compose.yaml.
    - serve
    - --listen=0.0.0.0:7070
    - --metrics-listen=0.0.0.0:7071
    - --memory-limit=1300MiB
    - --data-dir=/var/lib/embank
    - --tls-cert=/run/secrets/tls.crt
    - --tls-key=/run/secrets/tls.key
    - --token-file=/run/secrets/token
    - --read-token-file=/run/secrets/read-token
    - --replicas=2
    - --etcd=etcd:2379
    - --name=embank
  networks: [default, store]
  depends_on: [etcd]

services:
  shard-0: *shard
  shard-1: *shard
  shard-2: *shard
  # One member is enough on one machine. It has no TLS, so only the shards share its network.
  etcd:
    image: gcr.io/etcd-development/etcd:v3.5.21
    entrypoint: [etcd]
    command:
      - --data-dir=/var/lib/etcd
      - --listen-client-urls=http://0.0.0.0:2379
      - --advertise-client-urls=http://etcd:2379
      - --listen-peer-urls=http://127.0.0.1:2380
      - --auto-compaction-retention=1h
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    networks: [store]
    volumes: ["etcd:/var/lib/etcd"]

networks:
  store: {internal: true}

volumes:
  etcd:
