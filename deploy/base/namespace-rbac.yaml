# In place of cluster-rbac.yaml, for a controller with --watch-namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: repot-admin
  namespace: repot-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: admin
subjects:
  - kind: ServiceAccount
    name: repot
    namespace: repot-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: repot
  namespace: repot-system
rules:
  - apiGroups: [repot.dev]
    resources: [gitsyncs]
    verbs: [get, list, watch, patch]
  - apiGroups: [repot.dev]
    resources: [gitsyncs/status]
    verbs: [patch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: repot
  namespace: repot-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: repot
subjects:
  - kind: ServiceAccount
    name: repot
    namespace: repot-system
