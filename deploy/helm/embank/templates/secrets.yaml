{{- /* Each is made once. Clients may hold copies, so an upgrade must not change them. */}}
{{- if not (or .Values.insecure .Values.tls.existingSecret) }}
{{- $name := include "embank.tlsSecret" . }}
{{- $data := (lookup "v1" "Secret" .Release.Namespace $name).data }}
{{- if not $data }}
{{- $ca := genCAWithKey "embank CA" 3650 (genPrivateKey "ecdsa") }}
{{- $hosts := list (printf "*.%s" (include "embank.domain" .)) }}
{{- $shard := genSignedCertWithKey "embank shard" nil $hosts 3650 $ca (genPrivateKey "ecdsa") }}
{{- $data = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $shard.Cert) "tls.key" (b64enc $shard.Key) }}
{{- end }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "embank.labels" . | nindent 4 }}
type: kubernetes.io/tls
data: {{- toYaml $data | nindent 2 }}
{{- end }}

{{- if not (or .Values.insecure .Values.tokens.existingSecret) }}
{{- $name := include "embank.tokenSecret" . }}
{{- $data := (lookup "v1" "Secret" .Release.Namespace $name).data }}
{{- if not $data }}
{{- $data = dict "token" (randAlphaNum 40 | b64enc) "read-token" (randAlphaNum 40 | b64enc) }}
{{- end }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "embank.labels" . | nindent 4 }}
data: {{- toYaml $data | nindent 2 }}
{{- end }}
