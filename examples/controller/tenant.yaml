# A sync that may do what an administrator of its namespace may, and no more.
# It needs the Secrets git (key password), forge (key token) and hook (key token).
apiVersion: v1
kind: ServiceAccount
metadata:
  name: deployer
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: deployer
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: admin
subjects:
  - kind: ServiceAccount
    name: deployer
---
apiVersion: repot.dev/v1alpha1
kind: GitSync
metadata:
  name: shop
spec:
  repo: https://git.example.com/acme/deploy.git
  ref: main
  path: clusters/prod
  interval: 10m
  secretRef: {name: git}
  serviceAccountName: deployer
  prune: true
  rules:
    - match: {kind: StatefulSet, name: redis}
      strategy: orphan
  commitStatus: {provider: gitea, secretRef: {name: forge}}
  webhook: {secretRef: {name: hook}}
