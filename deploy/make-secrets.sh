#!/usr/bin/env bash
# Makes a private folder with a self-signed certificate for the hosts, its key, and two tokens.
set -euo pipefail

if (($# < 2)); then
  echo "usage: $0 FOLDER HOST..." >&2
  exit 2
fi
folder=$1
shift

names=
for host in "$@"; do
  if [[ $host =~ ^[0-9.]+$|: ]]; then kind=IP; else kind=DNS; fi
  names+=${names:+,}$kind:$host
done

umask 077
mkdir "$folder" # Fails if it exists, since running shards may depend on what is there.
openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out "$folder/tls.key"
openssl req -x509 -days 3650 -subj /CN=embank -addext "subjectAltName=$names" \
  -key "$folder/tls.key" -out "$folder/tls.crt"
openssl rand -hex 32 >"$folder/token"
openssl rand -hex 32 >"$folder/read-token"
