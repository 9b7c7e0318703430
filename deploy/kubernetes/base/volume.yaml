# Inputs and stores, at /data in every pod that reads or writes them.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: hemdag-data
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 100Gi}
