# For the envFrom of trainers.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "embank.name" . }}
  labels: {{- include "embank.labels" . | nindent 4 }}
data:
  EMBANK_CLUSTER: {{ include "embank.cluster" . }}
