apiVersion: v1
kind: Namespace
metadata:
  name: hemdag
  labels:
    pod-security.kubernetes.io/enforce: restricted
