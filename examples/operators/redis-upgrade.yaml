# Apply this before an upgrade of the operator that changes its sets' selector or serviceName
# (redis-operator#412). No custom resource changes then, so only the guard sees the updates.
apiVersion: v1
kind: Namespace
metadata:
  name: redis
  labels:
    repot.dev/guard: enabled
  annotations:
    repot.dev/strategy: orphan
