apiVersion: v1
kind: ConfigMap
metadata:
  name: NAME
  labels: {app: NAME}
data:
  setting: VALUE
---
apiVersion: v1
kind: Secret
metadata:
  name: NAME
  labels: {app: NAME}
stringData:
  password: password-of-NAME
---
apiVersion: v1
kind: Service
metadata:
  name: NAME
  labels: {app: NAME}
spec:
  selector: {app: NAME}
  ports:
    - {name: redis, port: 6379, targetPort: redis}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: NAME
  labels: {app: NAME}
spec:
  replicas: REPLICAS
  serviceName: NAME
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: NAME}
  template:
    metadata:
      labels: {app: NAME}
    spec:
      containers:
        - name: redis
          image: redis:7
          ports:
            - {name: redis, containerPort: 6379}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
