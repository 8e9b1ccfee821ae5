# Trains on the release named embank, in its namespace. Put in your own image and command.
apiVersion: batch/v1
kind: Job
metadata:
  name: embank-training
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: trainer
          image: embank:0.1.0
          command: [python3, /opt/embank/train.py]
          envFrom:
            - configMapRef: {name: embank} # EMBANK_CLUSTER
          env:
            - {name: EMBANK_TLS_CA, value: /etc/embank/ca.crt}
            - {name: EMBANK_TOKEN_FILE, value: /etc/embank/token}
          volumeMounts:
            - {name: embank, mountPath: /etc/embank, readOnly: true}
          resources:
            requests: {cpu: 1, memory: 512Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      volumes:
        - name: embank
          projected:
            defaultMode: 0440
            sources:
              # Only these keys: a trainer has no need of the shards' private key.
              - secret: {name: embank-tls, items: [{key: ca.crt, path: ca.crt}]}
              - secret: {name: embank-tokens, items: [{key: token, path: token}]}
