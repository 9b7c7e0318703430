# A run on that cluster. Copy it, under another name, for each further one.
apiVersion: batch/v1
kind: Job
metadata:
  name: hemdag-correct
spec:
  backoffLimit: 6
  template:
    spec:
      restartPolicy: OnFailure  # the same command continues the store
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: data, persistentVolumeClaim: {claimName: hemdag-data}}
      containers:
        - name: hemdag
          image: hemdag-dist
          command:
            - hemdag
            - correct
            - /data/flat.zarr
            - --output=/data/corrected.zarr
            - --scheduler=tcp://hemdag-scheduler:8786
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {cpu: "1", memory: 4Gi}
          envFrom:
            - configMapRef: {name: hemdag}
            - secretRef: {name: hemdag-s3, optional: true}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: data, mountPath: /data}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
