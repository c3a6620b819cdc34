# Three etcd members, without TLS or authentication. docs/databases.md explains the annotations.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: etcd
  annotations:
    repot.dev/leader-command: |
      status=$(etcdctl endpoint status --write-out fields) || exit 2
      field() { echo "$status" | sed -n "s/^\"$1\" : //p"; }
      [ "$(field Leader)" = "$(field MemberID)" ]
    repot.dev/handover-command: |
      other=$(etcdctl member list | grep -v ", $ETCD_NAME," | head -n 1 | cut -d , -f 1)
      etcdctl move-leader "$other"
    repot.dev/ready-command: etcdctl endpoint health
spec:
  replicas: 3
  serviceName: etcd-peers
  podManagementPolicy: Parallel # No member is ready until two are running.
  selector:
    matchLabels:
      app: etcd
  template:
    metadata:
      labels:
        app: etcd
    spec:
      enableServiceLinks: false # etcd would take ETCD_PORT for a setting.
      initContainers:
        - name: shell # etcd's image has none.
          image: busybox:1.37-musl
          command: [sh, -c, cp /bin/busybox /shell/ && /shell/busybox --install /shell]
          volumeMounts:
            - name: shell
              mountPath: /shell
      containers:
        - name: etcd
          image: quay.io/coreos/etcd:v3.5.16
          command:
            - etcd
            - --data-dir=/data/etcd
            - --listen-client-urls=http://0.0.0.0:2379
            - --listen-peer-urls=http://0.0.0.0:2380
            - --advertise-client-urls=http://$(ETCD_NAME).etcd-peers:2379
            - --initial-advertise-peer-urls=http://$(ETCD_NAME).etcd-peers:2380
            - --initial-cluster=etcd-0=http://etcd-0.etcd-peers:2380,etcd-1=http://etcd-1.etcd-peers:2380,etcd-2=http://etcd-2.etcd-peers:2380
            - --pre-vote=true # A member that returns does not unseat the leader.
          env:
            - name: ETCD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
          ports:
            - name: client
              containerPort: 2379
            - name: peer
              containerPort: 2380
          readinessProbe:
            httpGet:
              path: /health
              port: client
            periodSeconds: 2
          lifecycle:
            preStop: # Serve on until kube-proxy has dropped the pod.
              exec:
                command: [sleep, "5"]
          volumeMounts:
            - name: data
              mountPath: /data
            - name: shell
              mountPath: /bin
              readOnly: true
      volumes:
        - name: shell
          emptyDir: {}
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
  name: etcd-peers
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app: etcd
  ports:
    - name: peer
      port: 2380
      targetPort: peer
---
apiVersion: v1
kind: Service
metadata:
  name: etcd
spec:
  selector:
    app: etcd
  ports:
    - name: client
      port: 2379
      targetPort: client
