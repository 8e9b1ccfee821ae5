{{- /* What the schema cannot say. This renders nothing. */}}
{{- if lt (int (include "embank.mebibytes" .Values.memory)) 1024 }}
{{- fail (printf "memory is %s, which leaves too little for tables; give each shard at least 1Gi" .Values.memory) }}
{{- end }}

{{- if gt (int .Values.replicas) (int .Values.partitions) }}
{{- fail (printf "%d shards cannot share %d partitions" (int .Values.replicas) (int .Values.partitions)) }}
{{- end }}

{{- $saved := int (include "embank.savedMebibytes" .) }}
{{- if and (include "embank.persistent" .) (lt (int (include "embank.mebibytes" .Values.persistence.size)) $saved) }}
{{- fail (printf "persistence.size is %s, but a full shard may write %dMi when it stops; raise it" .Values.persistence.size $saved) }}
{{- end }}

{{- if and .Values.insecure (or .Values.tls.existingSecret .Values.tokens.existingSecret) }}
{{- fail "insecure uses no Secret; unset it, or the existingSecret values" }}
{{- end }}

{{- range $key := list "path" "dtype" }}
{{- if and (get $.Values.checkpoint $key) (not $.Values.checkpoint.existingClaim) }}
{{- fail (printf "checkpoint.%s needs checkpoint.existingClaim, the volume that it is on" $key) }}
{{- end }}
{{- end }}

{{- if and (.Values.mirror).tables .Values.checkpoint.existingClaim }}
{{- fail "shards that serve a checkpoint are read-only, so they cannot take a mirror" }}
{{- end }}

{{- $twoCopies := include "embank.twoCopies" . }}
{{- $etcd := .Values.etcd | default dict }}
{{- if $twoCopies }}
{{- if .Values.checkpoint.existingClaim }}
{{- fail "shards that serve a checkpoint keep one copy, and load it again after a restart; unset copies" }}
{{- end }}
{{- if lt (int .Values.replicas) 2 }}
{{- fail "copies=2 needs at least 2 shards; raise replicas" }}
{{- end }}
{{- if not $etcd.endpoints }}
{{- fail "copies=2 needs etcd.endpoints: the HOST:PORT of each member of an etcd" }}
{{- end }}
{{- range $etcd.endpoints }}
{{- if not (regexMatch "^[^/, ]+:[0-9]+$" .) }}
{{- fail (printf "etcd.endpoints has %q; write each as HOST:PORT, and set etcd.existingSecret for TLS" .) }}
{{- end }}
{{- end }}
{{- with .Values.lease }}
{{- $milliseconds := mul (regexFind "^[0-9]+" .) (get (dict "ms" 1 "s" 1000 "m" 60000) (regexFind "[a-z]+$" .)) }}
{{- if or (lt $milliseconds 100) (gt $milliseconds 300000) }}
{{- fail (printf "lease is %s; give a time from 100ms to 5m" .) }}
{{- end }}
{{- end }}
{{- else if or $etcd.endpoints $etcd.name $etcd.existingSecret .Values.lease .Values.zoneLabel }}
{{- fail "etcd, lease and zoneLabel are for two copies; set copies=2, or unset them" }}
{{- end }}

{{- $present := include "embank.presentReplicas" . }}
{{- if and .Values.checkpoint.existingClaim $present (ne (int $present) (int .Values.replicas)) }}
{{- fail "shards that serve a checkpoint do not reshard; install another release of the size you want" }}
{{- end }}

{{- $set := lookup "apps/v1" "StatefulSet" .Release.Namespace (include "embank.name" .) }}
{{- if and .Values.checkpoint.existingClaim $set }}
{{- $flag := printf "--checkpoint=/checkpoints/%s" .Values.checkpoint.path | clean }}
{{- $args := (first $set.spec.template.spec.containers).args }}
{{- $dtype := regexFind "--dtype=[a-z0-9]+" (join " " $args) | trimPrefix "--dtype=" }}
{{- if not (and (has $flag $args) (eq $dtype (.Values.checkpoint.dtype | default ""))) }}
{{- fail "pods that restarted would serve another checkpoint than the rest; install another release for it" }}
{{- end }}
{{- end }}

{{- if $set }}
{{- $args := (first $set.spec.template.spec.containers).args }}
{{- if ne (has "--replicas=2" $args) (not (empty $twoCopies)) }}
{{- fail "copies cannot change on a live release; save a checkpoint, and restore it into another release" }}
{{- end }}
{{- if and $twoCopies (not (has (printf "--name=%s" (include "embank.nameInEtcd" .)) $args)) }}
{{- fail "etcd.name cannot change on a live release, because pods that restarted would leave the cluster" }}
{{- end }}
{{- end }}
