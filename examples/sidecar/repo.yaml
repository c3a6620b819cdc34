# Follows a repository, with the rights of an administrator of this namespace and without a CRD.
# It needs the Secret git, with a token under the key password.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: repot-repo
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: repot-repo
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: admin
subjects:
  - kind: ServiceAccount
    name: repot-repo
---
apiVersion: v1
kind: Pod
metadata:
  name: repot-repo
spec:
  serviceAccountName: repot-repo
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
        - --repo=https://git.example.com/acme/deploy.git
        - --prune
        - --listen=:8080
      env:
        - {name: REPOT_GIT_PASSWORD_FILE, value: /git/password}
      volumeMounts:
        - {name: clone, mountPath: /tmp}
        - {name: git, mountPath: /git, readOnly: true}
  volumes:
    - name: clone
      emptyDir: {}
    - name: git
      secret: {secretName: git}
