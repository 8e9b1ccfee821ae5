{{- $name := include "embank.name" . }}
{{- $persistent := include "embank.persistent" . }}
{{- $secure := not .Values.insecure }}
{{- $twoCopies := include "embank.twoCopies" . }}
{{- $etcdSecret := and $twoCopies (.Values.etcd).existingSecret }}
{{- $checkpoint := .Values.checkpoint.existingClaim -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "embank.labels" . | nindent 4 }}
spec:
  replicas: {{ int .Values.replicas }}
  serviceName: {{ $name }}
  podManagementPolicy: Parallel
  {{- if $twoCopies }}
  {{- /* A shard that restarts is blank, and so ready, for as long as it cannot reach its own name. */}}
  minReadySeconds: 10
  {{- end }}
  {{- /* Without a volume a restart loses the rows, and restarts in turn would mix two checkpoints. */}}
  updateStrategy:
    type: {{ if $persistent }}RollingUpdate{{ else }}OnDelete{{ end }}
  selector:
    matchLabels: {{- include "embank.shardLabels" . | nindent 6 }}
  {{- /* For shards that train, nothing below may depend on replicas, or resharding restarts them all. */}}
  template:
    metadata:
      labels: {{- merge (include "embank.shardLabels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- $scrape := dict "prometheus.io/scrape" "true" "prometheus.io/port" "7071" }}
      {{- /* The cluster autoscaler cuts a grace period to 600 s, and a shard that is killed may have the only copy. */}}
      {{- $pinned := ternary (dict) (dict "cluster-autoscaler.kubernetes.io/safe-to-evict" "false") (not (empty (or $checkpoint $twoCopies))) }}
      annotations: {{- merge (dict) .Values.podAnnotations $scrape $pinned | toYaml | nindent 8 }}
    spec:
      {{- include "embank.pod" . | nindent 6 }}
      terminationGracePeriodSeconds: {{ include "embank.graceSeconds" . }}
      {{- range $key := list "affinity" "topologySpreadConstraints" "priorityClassName" "runtimeClassName" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      {{- if and $twoCopies (not .Values.topologySpreadConstraints) }}
      topologySpreadConstraints: {{- include "embank.spread" . | nindent 8 }}
      {{- end }}
      containers:
        - name: shard
          {{- include "embank.container" . | nindent 10 }}
          command: [embank, serve]
          args:
            - --listen=0.0.0.0:7070
            - --advertise=$(POD_NAME).{{ include "embank.domain" . }}:7070
            - --metrics-listen=0.0.0.0:7071
            - --memory-limit={{ include "embank.tableMebibytes" . }}MiB
            - --partitions={{ int .Values.partitions }}
            {{- if $twoCopies }}
            - --replicas=2
            {{- include "embank.etcdFlags" . | nindent 12 }}
            {{- /* Two words, because it is empty if the pod lacks the label. */}}
            - --zone
            - $(ZONE)
            {{- with .Values.lease }}
            - --lease={{ . }}
            {{- end }}
            {{- end }}
            {{- if .Values.gpu.enabled }}
            - --device=cuda:0
            {{- end }}
            {{- if $persistent }}
            - --data-dir=/var/lib/embank
            {{- end }}
            {{- if $checkpoint }}
            - {{ printf "--checkpoint=/checkpoints/%s" .Values.checkpoint.path | clean | quote }}
            - --cluster={{ include "embank.cluster" . }}
            {{- with .Values.checkpoint.dtype }}
            - --dtype={{ . }}
            {{- end }}
            {{- end }}
            {{- if $secure }}
            - --tls-cert=/etc/embank/tls.crt
            - --tls-key=/etc/embank/tls.key
            - --tls-ca=/etc/embank/ca.crt
            - --token-file=/etc/embank/token
            {{- if .Values.tokens.readToken }}
            - --read-token-file=/etc/embank/read-token
            {{- end }}
            {{- else }}
            - --insecure
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            {{- if $twoCopies }}
            {{- $field := ternary "spec.nodeName" (printf "metadata.labels['%s']" .Values.zoneLabel) (empty .Values.zoneLabel) }}
            - name: ZONE
              valueFrom: {fieldRef: {fieldPath: {{ quote $field }}}}
            {{- end }}
            {{- if $secure }}
            # For `kubectl exec POD -- embank status`.
            - {name: EMBANK_TLS_CA, value: /etc/embank/ca.crt}
            - {name: EMBANK_TOKEN_FILE, value: /etc/embank/token}
            {{- end }}
            {{- range .Values.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 7070}
            - {name: metrics, containerPort: 7071}
          {{- /* Not /readyz: a shard that lost its rows is not ready, and must live to be restored. */}}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
          resources:
            requests:
              cpu: {{ quote .Values.cpu }}
              memory: {{ .Values.memory }}
            limits:
              memory: {{ .Values.memory }}
              {{- if .Values.gpu.enabled }}
              {{ .Values.gpu.resource }}: 1
              {{- end }}
          {{- if or $secure $persistent $checkpoint $etcdSecret }}
          volumeMounts:
            {{- if $secure }}
            - {name: secrets, mountPath: /etc/embank, readOnly: true}
            {{- end }}
            {{- if $etcdSecret }}
            - {name: etcd, mountPath: /etc/embank-etcd, readOnly: true}
            {{- end }}
            {{- if $persistent }}
            - {name: data, mountPath: /var/lib/embank}
            {{- end }}
            {{- if $checkpoint }}
            - {name: checkpoints, mountPath: /checkpoints, readOnly: true}
            {{- end }}
          {{- end }}
      {{- if or $secure $checkpoint $etcdSecret }}
      volumes:
        {{- if $secure }}
        {{- $tokens := ternary (list "token" "read-token") (list "token") .Values.tokens.readToken }}
        {{- include "embank.secretsVolume" (list . (list "tls.crt" "tls.key" "ca.crt") $tokens) | nindent 8 }}
        {{- end }}
        {{- if $etcdSecret }}
        - name: etcd
          projected:
            defaultMode: 0440
            sources:
              - secret:
                  name: {{ quote $etcdSecret }}
                  items:
                    - {key: ca.crt, path: ca.crt}
                    {{- if .Values.etcd.clientCertificate }}
                    - {key: tls.crt, path: tls.crt}
                    - {key: tls.key, path: tls.key}
                    {{- end }}
        {{- end }}
        {{- if $checkpoint }}
        - name: checkpoints
          persistentVolumeClaim: {claimName: {{ quote $checkpoint }}, readOnly: true}
        {{- end }}
      {{- end }}
  {{- if $persistent }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ .Values.persistence.size }}
  {{- end }}
