# Apply this after examples/redis. The volumes grow and the selector changes, one pod at a time.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: redis
  annotations:
    repot.dev/strategy: orphan
spec:
  replicas: 3
  serviceName: redis
  selector:
    matchLabels:
      app: cache
  template:
    metadata:
      labels:
        app: cache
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
            storage: 2Gi
---
apiVersion: v1
kind: Service
metadata:
  name: redis
spec:
  selector:
    app: cache
  ports:
    - name: redis
      port: 6379
      targetPort: redis
