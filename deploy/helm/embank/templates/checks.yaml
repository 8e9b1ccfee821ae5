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
