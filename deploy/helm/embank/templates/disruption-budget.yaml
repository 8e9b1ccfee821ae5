apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "embank.name" . }}
  labels: {{- include "embank.labels" . | nindent 4 }}
spec:
  {{- /* A shard with neither a volume nor a checkpoint would lose its rows by an eviction. With
  two copies too: one that is ready may have a last copy, if there is no room for a second. */}}
  maxUnavailable: {{ if or .Values.persistence.enabled .Values.checkpoint.existingClaim }}1{{ else }}0{{ end }}
  selector:
    matchLabels: {{- include "embank.shardLabels" . | nindent 6 }}
