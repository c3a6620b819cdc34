apiVersion: v1
kind: ServiceAccount
metadata:
  name: repot
  namespace: repot-system
---
apiVersion: v1
kind: Service
metadata:
  name: repot
  namespace: repot-system
  labels:
    app.kubernetes.io/name: repot
spec:
  selector:
    app.kubernetes.io/name: repot
  ports:
    - name: http
      port: 80
      targetPort: http
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: repot
  namespace: repot-system
  labels:
    app.kubernetes.io/name: repot
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: repot
  template:
    metadata:
      labels:
        app.kubernetes.io/name: repot
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
    spec:
      serviceAccountName: repot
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
              app.kubernetes.io/name: repot
      containers:
        - name: repot
          # No image is published: build one from deploy/Dockerfile.
          image: example.invalid/repot
          args:
            - controller
            - --listen=:8080
            - --log-format=json
          # Movers run this pod's image.
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          ports:
            - name: http
              containerPort: 8080
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 50m
              memory: 128Mi
            limits:
              memory: 1Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: clones
              mountPath: /tmp
      volumes:
        - name: clones
          emptyDir: {}
