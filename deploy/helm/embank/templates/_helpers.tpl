{{/* Short enough for the labels that Kubernetes derives from a StatefulSet's name. */}}
{{- define "embank.name" -}}
{{- $name := ternary .Release.Name (printf "%s-embank" .Release.Name) (contains "embank" .Release.Name) -}}
{{- $name | replace "." "-" | trunc 50 | trimSuffix "-" -}}
{{- end -}}

{{- define "embank.labels" -}}
app.kubernetes.io/name: embank
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "embank.shardLabels" -}}
{{ include "embank.labels" . }}
app.kubernetes.io/component: shard
{{- end -}}

{{- define "embank.mirrorLabels" -}}
{{ include "embank.labels" . }}
app.kubernetes.io/component: mirror
{{- end -}}

{{- define "embank.image" -}}
{{- $tag := printf "%s%s" .Chart.AppVersion (ternary "-cuda" "" .Values.gpu.enabled) -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default $tag) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end -}}

{{/* A shard's name is its pod's, followed by this. */}}
{{- define "embank.domain" -}}
{{ include "embank.name" . }}.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end -}}

{{/* Takes the root context and an ordinal. */}}
{{- define "embank.address" -}}
{{ include "embank.name" (first .) }}-{{ last . }}.{{ include "embank.domain" (first .) }}:7070
{{- end -}}

{{- define "embank.cluster" -}}
{{- range $i := until (int .Values.replicas) }}{{ if $i }},{{ end }}{{ include "embank.address" (list $ $i) }}{{ end -}}
{{- end -}}

{{/* The installed StatefulSet's replicas. Empty if there is none, or under `helm template`. */}}
{{- define "embank.presentReplicas" -}}
{{- with lookup "apps/v1" "StatefulSet" .Release.Namespace (include "embank.name" .) }}{{ .spec.replicas }}{{ end -}}
{{- end -}}

{{/* Not empty with two copies. */}}
{{- define "embank.twoCopies" -}}
{{- if eq (int .Values.copies) 2 }}true{{ end -}}
{{- end -}}

{{- define "embank.nameInEtcd" -}}
{{ (.Values.etcd).name | default (printf "%s.%s" .Release.Namespace .Release.Name) }}
{{- end -}}

{{/* A list of the flags that `embank serve` and `embank reset` share. */}}
{{- define "embank.etcdFlags" -}}
- {{ printf "--etcd=%s" (join "," (.Values.etcd).endpoints) | quote }}
- --name={{ include "embank.nameInEtcd" . }}
{{- if (.Values.etcd).existingSecret }}
- --etcd-ca=/etc/embank-etcd/ca.crt
{{- if .Values.etcd.clientCertificate }}
- --etcd-cert=/etc/embank-etcd/tls.crt
- --etcd-key=/etc/embank-etcd/tls.key
{{- end }}
{{- end }}
{{- end -}}

{{/* Zones are only preferred, because a pod must be able to leave one that is down. */}}
{{- define "embank.spread" -}}
- topologyKey: kubernetes.io/hostname
  maxSkew: 1
  whenUnsatisfiable: DoNotSchedule
  nodeTaintsPolicy: Honor
  labelSelector:
    matchLabels: {{- include "embank.shardLabels" . | nindent 6 }}
- topologyKey: {{ .Values.zoneLabel | default "topology.kubernetes.io/zone" | quote }}
  maxSkew: 1
  whenUnsatisfiable: ScheduleAnyway
  labelSelector:
    matchLabels: {{- include "embank.shardLabels" . | nindent 6 }}
{{- end -}}

{{- define "embank.mebibytes" -}}
{{- mul (regexFind "^[0-9]+" .) (get (dict "Mi" 1 "Gi" 1024 "Ti" 1048576) (regexFind "[A-Z]i$" .)) -}}
{{- end -}}

{{/* What is left of the pod's limit is for requests in flight, the process and page tables. */}}
{{- define "embank.tableMebibytes" -}}
{{- if .Values.gpu.enabled -}}
{{- include "embank.mebibytes" (required "gpu.enabled needs gpu.memory: what tables may take of the card, such as 70Gi" .Values.gpu.memory) -}}
{{- else -}}
{{- sub (div (mul (include "embank.mebibytes" .Values.memory) 9) 10) 512 -}}
{{- end -}}
{{- end -}}

{{/* Not empty if the shards have a --data-dir. */}}
{{- define "embank.persistent" -}}
{{- if and .Values.persistence.enabled (not .Values.checkpoint.existingClaim) }}true{{ end -}}
{{- end -}}

{{/* A saved row has 8 bytes more than in memory, so this is enough for rows of 16 bytes or more. */}}
{{- define "embank.savedMebibytes" -}}
{{- div (mul (include "embank.tableMebibytes" .) 3) 2 -}}
{{- end -}}

{{/* With two copies, a shard first tries for up to 15 s to hand its partitions over. */}}
{{- define "embank.graceSeconds" -}}
{{- if include "embank.persistent" . -}}
{{- add (ternary 30 45 (empty (include "embank.twoCopies" .))) (div (include "embank.savedMebibytes" .) .Values.persistence.mebibytesPerSecond) -}}
{{- else -}}
30
{{- end -}}
{{- end -}}

{{- define "embank.tlsSecret" -}}
{{ .Values.tls.existingSecret | default (printf "%s-tls" (include "embank.name" .)) }}
{{- end -}}

{{- define "embank.tokenSecret" -}}
{{ .Values.tokens.existingSecret | default (printf "%s-tokens" (include "embank.name" .)) }}
{{- end -}}

{{/* Takes the root context, and the keys wanted of the TLS Secret and of the tokens' Secret. */}}
{{- define "embank.secretsVolume" -}}
- name: secrets
  projected:
    defaultMode: 0440
    sources:
      {{- range $i, $secret := list "embank.tlsSecret" "embank.tokenSecret" }}
      - secret:
          name: {{ include $secret (first $) | quote }}
          items:
            {{- range index (rest $) $i }}
            - {key: {{ . }}, path: {{ . }}}
            {{- end }}
      {{- end }}
{{- end -}}

{{/* What the pods of shards, hooks and mirrors have in common. */}}
{{- define "embank.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
  {{- with .Values.user }}
  runAsUser: {{ int . }}
  runAsGroup: {{ int . }}
  fsGroup: {{ int . }}
  {{- end }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- with .Values.nodeSelector }}
nodeSelector: {{ toJson . }}
{{- end }}
{{- with .Values.tolerations }}
tolerations: {{ toJson . }}
{{- end }}
{{- end -}}

{{- define "embank.container" -}}
{{ include "embank.image" . }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end -}}
