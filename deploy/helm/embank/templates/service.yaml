apiVersion: v1
kind: Service
metadata:
  name: {{ include "embank.name" . }}
  labels: {{- include "embank.labels" . | nindent 4 }}
spec:
  clusterIP: None
  # A shard that is not ready must keep its name, for `embank status` and `embank restore`.
  publishNotReadyAddresses: true
  selector: {{- include "embank.shardLabels" . | nindent 4 }}
  ports:
    - {name: grpc, port: 7070, targetPort: grpc, appProtocol: tcp}
    - {name: metrics, port: 7071, targetPort: metrics}
