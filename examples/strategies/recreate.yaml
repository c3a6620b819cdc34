# Apply this after examples/redis. All pods go at once and come back on their volumes.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: redis
  annotations:
    repot.dev/strategy: recreate
spec:
  replicas: 3
  serviceName: redis
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app: redis
  template:
    metadata:
      labels:
        app: redis
    spec:
      containers:
        - name: redis
          image: redis:7.4
          args: [--appendonly, "yes"]
          ports:
            - name: redis
              containerPort: 6379
          readinessProbe:
            tcpSocket:
              port: redis
          lifecycle:
            preStop: # Serve on until kube-proxy has dropped the pod.
              exec:
                command: [sleep, "5"]
          volumeMounts:
            - name: data
              mountPath: /data
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 1Gi
---
apiVersion: v1
kind: Service
metadata:
  name: redis
spec:
  selector:
    app: redis
  ports:
    - name: redis
      port: 6379
      targetPort: redis
