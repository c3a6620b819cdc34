apiVersion: v1
kind: Namespace
metadata:
  name: repot-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
