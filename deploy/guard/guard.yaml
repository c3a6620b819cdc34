apiVersion: v1
kind: ServiceAccount
metadata:
  name: repot-guard
  namespace: repot-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: repot-guard
rules:
  # The owner of a StatefulSet can be of any kind, and its annotations choose the strategy.
  - {apiGroups: ["*"], resources: ["*"], verbs: [get]}
  - {apiGroups: [apps], resources: [statefulsets, deployments, daemonsets], verbs: [list, watch, create, update, patch, delete]}
  - {apiGroups: [apps], resources: [replicasets], verbs: [list, create, patch, delete]}
  - {apiGroups: [apps], resources: [statefulsets/status, deployments/status, daemonsets/status], verbs: [patch]}
  - {apiGroups: [apps], resources: [controllerrevisions], verbs: [list, patch]}
  - {apiGroups: [""], resources: [pods, services, configmaps], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [persistentvolumes, persistentvolumeclaims/status], verbs: [patch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch, patch]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list, watch, patch]}
  - {apiGroups: [""], resources: [pods/eviction, pods/exec], verbs: [create]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshots], verbs: [list, create]}
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, patch, delete]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  - {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], verbs: [create, patch]}
  # For the preflight.
  - {apiGroups: [""], resources: [resourcequotas, replicationcontrollers], verbs: [list]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list]}
  - {apiGroups: [argoproj.io], resources: [applications], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: repot-guard
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: repot-guard}
subjects:
  - {kind: ServiceAccount, name: repot-guard, namespace: repot-system}
---
# Its certificates, captured updates and journals.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: repot-guard
  namespace: repot-system
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [list, watch, create, patch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: repot-guard
  namespace: repot-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: repot-guard}
subjects:
  - {kind: ServiceAccount, name: repot-guard, namespace: repot-system}
---
# Its reads must not queue behind the very request that it is answering.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  name: repot-guard
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: 30
    lendablePercent: 0
    limitResponse: {type: Queue, queuing: {queues: 8, handSize: 1, queueLengthLimit: 200}}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: repot-guard
spec:
  matchingPrecedence: 1000
  priorityLevelConfiguration: {name: repot-guard}
  rules:
    - subjects:
        - {kind: ServiceAccount, serviceAccount: {name: repot-guard, namespace: repot-system}}
      resourceRules:
        - {apiGroups: ["*"], resources: ["*"], verbs: ["*"], namespaces: ["*"], clusterScope: true}
      nonResourceRules:
        - {nonResourceURLs: ["*"], verbs: ["*"]}
---
apiVersion: v1
kind: Service
metadata:
  name: repot-guard
  namespace: repot-system
  labels:
    app.kubernetes.io/name: repot-guard
spec:
  selector:
    app.kubernetes.io/name: repot-guard
  ports:
    - {name: https, port: 443, targetPort: https}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: repot-guard
  namespace: repot-system
  labels:
    app.kubernetes.io/name: repot-guard
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: repot-guard
  template:
    metadata:
      labels:
        app.kubernetes.io/name: repot-guard
    spec:
      serviceAccountName: repot-guard
      # A migration first gives its pods their controller back.
      terminationGracePeriodSeconds: 120
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: repot-guard
      containers:
        - name: repot
          # No image is published: build one from deploy/Dockerfile.
          image: example.invalid/repot
          args:
            - guard
            - --log-format=json
          # Movers run this pod's image.
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          ports:
            - name: https
              containerPort: 8443
          livenessProbe:
            httpGet:
              path: /healthz
              port: https
              scheme: HTTPS
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              path: /healthz
              port: https
              scheme: HTTPS
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 50m
              memory: 64Mi
            limits:
              memory: 512Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
