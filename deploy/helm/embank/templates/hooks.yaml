{{- /*
Takes the root context, the hook's events, its retries and its command.

Both hooks have one name, so that each ends what is left of the other. Otherwise an addition that
Helm gave up waiting for could move rows onto a shard that a rollback has just drained.
*/}}
{{- define "embank.hook" -}}
{{- $ := .root -}}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "embank.name" $ }}-reshard
  labels: {{- include "embank.labels" $ | nindent 4 }}
  annotations:
    helm.sh/hook: {{ .events }}
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: {{ .retries }}
  template:
    metadata:
      labels:
        {{- include "embank.labels" $ | nindent 8 }}
        app.kubernetes.io/component: reshard
    spec:
      {{- include "embank.pod" $ | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: reshard
          {{- include "embank.container" $ | nindent 10 }}
          command: {{- toYaml .command | nindent 12 }}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 256Mi}
          env:
            - name: EMBANK_CLUSTER
              value: {{ include "embank.cluster" $ }}
          {{- if not $.Values.insecure }}
            - {name: EMBANK_TLS_CA, value: /etc/embank/ca.crt}
            - {name: EMBANK_TOKEN_FILE, value: /etc/embank/token}
          volumeMounts:
            - {name: secrets, mountPath: /etc/embank, readOnly: true}
      volumes: {{- include "embank.secretsVolume" (list $ (list "ca.crt") (list "token")) | nindent 8 }}
          {{- end }}
{{- end }}

{{- if not .Values.checkpoint.existingClaim }}
{{- $timeout := toString (int .Values.resharding.timeoutSeconds) }}

{{- /*
A rollback runs the hooks as they were rendered for its target, so the drain finds out only when it
runs which shards must go. An upgrade that is known not to shrink skips it, and can thus mend shards
that do not start.
*/}}
{{- $present := include "embank.presentReplicas" . }}
{{- $events := ternary "pre-rollback" "pre-upgrade,pre-rollback" (and (ne $present "") (le (int $present) (int .Values.replicas))) }}
{{- $next := include "embank.address" (list . (int .Values.replicas)) }}
{{- $drain := list "python3" "-u" "-c" (.Files.Get "files/drain.py") $next $timeout }}
{{- if include "embank.twoCopies" . }}
{{- $drain = list "python3" "-u" "-c" (.Files.Get "files/drain_two_copies.py") $next $timeout }}
{{- range untilStep (int .Values.replicas) (int $present) 1 }}
{{- $drain = append $drain (include "embank.address" (list $ .)) }}
{{- end }}
{{- end }}
---
{{ include "embank.hook" (dict "root" . "events" $events "retries" 0 "command" $drain) }}

{{- $add := concat (list "embank" "shards" "add" "--timeout" $timeout) (splitList "," (include "embank.cluster" .)) }}
---
{{ include "embank.hook" (dict "root" . "events" "post-install,post-upgrade,post-rollback" "retries" 2 "command" $add) }}
{{- end }}
