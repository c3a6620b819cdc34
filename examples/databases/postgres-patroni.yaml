# PostgreSQL with two streaming replicas under Patroni. docs/databases.md explains the annotations.
# First: kubectl create secret generic postgres --from-literal=superuser=... --from-literal=replication=...
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: postgres
  annotations:
    repot.dev/leader-selector: role=master
    repot.dev/handover-command: |
      timeout 25 patronictl -c /etc/patroni/patroni.yaml switchover postgres --leader "$PATRONI_NAME" --force |
        grep 'Successfully switched over'
    repot.dev/ready-command: |
      timeout 5 /usr/lib/postgresql/15/bin/psql -h /tmp -U postgres -Atc "
        select case when pg_is_in_recovery()
          then exists (select from pg_stat_wal_receiver where status = 'streaming')
          else (select count(*) >= 2 from pg_stat_replication
                where state = 'streaming' and pg_current_wal_lsn() - replay_lsn < 1048576)
        end" | grep -x t
spec:
  replicas: 3
  serviceName: postgres-pods
  selector:
    matchLabels:
      app: postgres
  template:
    metadata:
      labels:
        app: postgres
        cluster-name: postgres # Patroni finds its members by this.
    spec:
      serviceAccountName: postgres
      initContainers:
        - name: owner # Not every kind of volume heeds fsGroup.
          image: busybox:1.37-musl
          command: [chown, "101:103", /data]
          volumeMounts:
            - name: data
              mountPath: /data
      containers:
        - name: postgres
          image: ghcr.io/zalando/spilo-15:3.0-p1
          command: [patroni, /etc/patroni/patroni.yaml]
          securityContext:
            runAsUser: 101
            runAsGroup: 103
          env:
            - name: PATRONI_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: PATRONI_KUBERNETES_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            - name: POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
            - name: PATRONI_POSTGRESQL_CONNECT_ADDRESS
              value: $(POD_IP):5432
            - name: PATRONI_RESTAPI_CONNECT_ADDRESS
              value: $(POD_IP):8008
            - name: PATRONI_SUPERUSER_PASSWORD
              valueFrom:
                secretKeyRef:
                  name: postgres
                  key: superuser
            - name: PATRONI_REPLICATION_PASSWORD
              valueFrom:
                secretKeyRef:
                  name: postgres
                  key: replication
            - name: PATRONI_RESTAPI_USERNAME
              value: patroni
            - name: PATRONI_RESTAPI_PASSWORD
              value: $(PATRONI_SUPERUSER_PASSWORD)
          ports:
            - name: postgres
              containerPort: 5432
            - name: patroni
              containerPort: 8008
          readinessProbe:
            httpGet:
              path: /readiness
              port: patroni
            periodSeconds: 2
          volumeMounts:
            - name: data
              mountPath: /data
            - name: config
              mountPath: /etc/patroni
      volumes:
        - name: config
          configMap:
            name: patroni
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
kind: ConfigMap
metadata:
  name: patroni
data:
  patroni.yaml: |
    scope: postgres
    kubernetes:
      labels:
        app: postgres
      leader_label_value: master # As in Patroni 3, whatever the version.
    restapi:
      listen: 0.0.0.0:8008
    bootstrap:
      dcs:
        postgresql:
          use_pg_rewind: true
      initdb:
        - data-checksums
        - encoding: UTF8
    postgresql:
      listen: 0.0.0.0:5432
      bin_dir: /usr/lib/postgresql/15/bin
      data_dir: /data/postgres
      pgpass: /tmp/pgpass
      authentication:
        superuser:
          username: postgres
        replication:
          username: replicator
      parameters:
        unix_socket_directories: /tmp
      pg_hba:
        - local all all peer
        - host all all all scram-sha-256
        - host replication replicator all scram-sha-256
---
apiVersion: v1
kind: Service
metadata:
  name: postgres-pods
spec:
  clusterIP: None
  selector:
    app: postgres
---
apiVersion: v1
kind: Service
metadata:
  name: postgres
spec:
  selector:
    app: postgres
    role: master
  ports:
    - name: postgres
      port: 5432
      targetPort: postgres
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: postgres
---
# Patroni keeps the leader's lock in a ConfigMap, and each member's state on its pod.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: postgres
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, patch, update, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: postgres
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: postgres
subjects:
  - kind: ServiceAccount
    name: postgres
