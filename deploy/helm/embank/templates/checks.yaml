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

{{- if and .Values.checkpoint.path (not .Values.checkpoint.existingClaim) }}
{{- fail "checkpoint.path needs checkpoint.existingClaim, the volume that it is on" }}
{{- end }}

{{- $present := include "embank.presentReplicas" . }}
{{- if and .Values.checkpoint.existingClaim $present (ne (int $present) (int .Values.replicas)) }}
{{- fail "shards that serve a checkpoint do not reshard; install another release of the size you want" }}
{{- end }}

{{- $set := lookup "apps/v1" "StatefulSet" .Release.Namespace (include "embank.name" .) }}
{{- if and .Values.checkpoint.existingClaim $set }}
{{- $flag := printf "--checkpoint=/checkpoints/%s" .Values.checkpoint.path | clean }}
{{- if not (has $flag (first $set.spec.template.spec.containers).args) }}
{{- fail "pods that restarted would serve another checkpoint than the rest; install another release for it" }}
{{- end }}
{{- end }}
