# Three shards with TLS, tokens and volumes, and a trainer. In this folder:
#
#   ../make-secrets.sh secrets shard-0 shard-1 shard-2
#   chmod a+r secrets/*    # For the containers' user. The folder stays closed to other users.
#   docker compose up --detach
#   docker compose run --rm trainer
#
# two-copies.yaml adds a second copy of each row.
name: embank

x-container: &container
  image: embank:0.1.0
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment:
    EMBANK_CLUSTER: shard-0:7070,shard-1:7070,shard-2:7070
    EMBANK_TLS_CA: /run/secrets/tls.crt
    EMBANK_TOKEN_FILE: /run/secrets/token
  secrets: [tls.crt, token]

x-shard: &shard
  <<: *container
  command:
    - serve
    - --listen=0.0.0.0:7070
    - --metrics-listen=0.0.0.0:7071
    - --memory-limit=1300MiB # 90% of mem_limit, less 512 MiB for requests in flight.
    - --data-dir=/var/lib/embank
    - --tls-cert=/run/secrets/tls.crt
    - --tls-key=/run/secrets/tls.key
    - --token-file=/run/secrets/token
    - --read-token-file=/run/secrets/read-token
  secrets: [tls.crt, tls.key, token, read-token]
  mem_limit: 2g
  stop_grace_period: 2m # To write the rows.
  restart: unless-stopped
  healthcheck:
    test:
      - CMD
      - python3
      - -c
      - import http.client as h; c = h.HTTPConnection("127.0.0.1:7071"); c.request("GET", "/readyz"); exit(c.getresponse().status != 200)
    interval: 5s
    start_period: 2m

services:
  shard-0:
    <<: *shard
    volumes: ["shard-0:/var/lib/embank"]
  shard-1:
    <<: *shard
    volumes: ["shard-1:/var/lib/embank"]
  shard-2:
    <<: *shard
    volumes: ["shard-2:/var/lib/embank"]
  trainer:
    <<: *container
    profiles: [trainer]
    entrypoint: [python3, /opt/embank/train.py]
    depends_on:
      shard-0: {condition: service_healthy}
      shard-1: {condition: service_healthy}
      shard-2: {condition: service_healthy}

volumes:
  shard-0:
  shard-1:
  shard-2:

secrets:
  tls.crt: {file: secrets/tls.crt}
  tls.key: {file: secrets/tls.key}
  token: {file: secrets/token}
  read-token: {file: secrets/read-token}
