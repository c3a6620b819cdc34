# The controller may impersonate any service account, and so could get any permission anyway.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: repot
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: cluster-admin
subjects:
  - kind: ServiceAccount
    name: repot
    namespace: repot-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: repot-view
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [repot.dev]
    resources: [gitsyncs]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: repot-edit
  labels:
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [repot.dev]
    resources: [gitsyncs]
    verbs: [create, update, patch, delete, deletecollection]
---
# For a tenant that moves volumes. It reaches every volume of the cluster, so it is bound to nobody: see docs/security.md.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: repot-move
rules:
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [get, patch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [get]
