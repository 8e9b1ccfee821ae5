{{- if (.Values.mirror).tables }}
{{- $source := .Values.mirror.source }}
{{- $secure := not .Values.insecure -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "embank.name" . }}-mirror
  labels: {{- include "embank.labels" . | nindent 4 }}
spec:
  replicas: 1 # A second one would take over from the first.
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "embank.mirrorLabels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "embank.mirrorLabels" . | nindent 8 }}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "7071"}
    spec:
      {{- include "embank.pod" . | nindent 6 }}
      containers:
        - name: mirror
          {{- include "embank.container" . | nindent 10 }}
          command: [embank, mirror]
          args:
            {{- range .Values.mirror.tables }}
            - {{ printf "--table=%s" . | replace "$" "$$" | quote }}
            {{- end }}
            - {{ printf "--cluster=%s" (required "mirror.tables needs mirror.source.cluster" $source.cluster) | quote }}
            - --to=$(EMBANK_CLUSTER)
            - --every={{ .Values.mirror.every }}
            - --metrics-listen=0.0.0.0:7071
            {{- with .Values.mirror.dtype }}
            - --dtype={{ . }}
            {{- end }}
            {{- if $source.tlsSecret }}
            - --tls-ca=/etc/embank-source/ca.crt
            {{- end }}
            {{- if $source.tokenSecret }}
            - --token-file=/etc/embank-source/token
            {{- end }}
            {{- if $secure }}
            - --to-tls-ca=/etc/embank/ca.crt
            - --to-token-file=/etc/embank/token
            {{- end }}
          envFrom:
            - configMapRef: {name: {{ include "embank.name" . }}}
          ports:
            - {name: metrics, containerPort: 7071}
          {{- /* No readiness probe, or `helm --wait` would wait until training has made the tables. */}}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests: {cpu: 1, memory: {{ .Values.mirror.memory }}}
            limits: {memory: {{ .Values.mirror.memory }}}
          volumeMounts:
            {{- if $secure }}
            - {name: secrets, mountPath: /etc/embank, readOnly: true}
            {{- end }}
            - {name: source, mountPath: /etc/embank-source, readOnly: true}
      volumes:
        {{- if $secure }}
        {{- include "embank.secretsVolume" (list . (list "ca.crt") (list "token")) | nindent 8 }}
        {{- end }}
        - name: source
          projected:
            defaultMode: 0440
            sources:
              {{- range $key, $secret := dict "ca.crt" $source.tlsSecret "token" $source.tokenSecret }}
              {{- with $secret }}
              - secret: {name: {{ quote . }}, items: [{key: {{ $key }}, path: {{ $key }}}]}
              {{- end }}
              {{- end }}
{{- end }}
