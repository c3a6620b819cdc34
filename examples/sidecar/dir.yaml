# Follows the folder that the ConfigMap manifests is mounted at. Beside git-sync, mount its
# volume instead, and point --dir at its --link or at a folder below that.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: repot-dir
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: repot-dir
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: admin
subjects:
  - kind: ServiceAccount
    name: repot-dir
---
apiVersion: v1
kind: Pod
metadata:
  name: repot-dir
spec:
  serviceAccountName: repot-dir
  terminationGracePeriodSeconds: 120
  securityContext:
    runAsNonRoot: true
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: repot
      image: example.invalid/repot # Build one from deploy/Dockerfile.
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      livenessProbe:
        httpGet: {path: /healthz, port: 8080}
      readinessProbe:
        httpGet: {path: /readyz, port: 8080}
      args:
        - sync
        - --name=shop
        - --dir=/manifests
        - --prune
        - --listen=:8080
      volumeMounts:
        - {name: manifests, mountPath: /manifests, readOnly: true}
  volumes:
    - name: manifests
      configMap: {name: manifests}
