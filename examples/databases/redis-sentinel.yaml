# A Redis master and two replicas, each with a Sentinel beside it, without TLS or authentication.
# docs/databases.md explains the annotations.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: redis
  annotations:
    repot.dev/command-container: redis
    repot.dev/leader-command: |
      case $(timeout 5 redis-cli role | head -n 1) in
        master) exit 0 ;;
        slave) exit 1 ;;
        *) exit 2 ;;
      esac
    repot.dev/handover-command: |
      cli() { timeout 2 redis-cli "$@"; }
      sentinel() { cli -p 26379 sentinel "$@"; }
      named_master() { sentinel get-master-addr-by-name main | head -n 1; }
      offset() { cli -h "$1" info replication | sed -n 's/^master_repl_offset:\([0-9]*\).*/\1/p'; }
      is_named() { master=$(named_master); [ "${master:-$SELF}" = "$SELF" ]; }
      give_up() { is_named && cli client unpause; echo "$1"; exit 1; }
      started=$(date +%s)
      is_within() { [ $(($(date +%s) - started)) -lt "$1" ] && sleep 0.05; }

      [ "$(cli role | head -n 1)" != slave ] || exit 0
      cli -e client pause 60000 write || exit 1
      if is_named; then # Else an earlier run has got this far.
        written=$(offset 127.0.0.1)
        for pod in redis-0 redis-1 redis-2; do
          until [ "$(offset "$pod.$DOMAIN")" -ge "$written" ] 2>/dev/null; do
            is_within 3 || give_up "$pod is behind"
          done
        done
        answer=$(sentinel failover main)
        case $answer in OK | INPROG* | "") ;; *) give_up "$answer" ;; esac # Silence is no refusal.
      fi
      while is_named; do
        is_within 25 || exit 1 # The pause stays, as a replica may yet be promoted.
      done
      cli -e replicaof "$master" 6379 && cli client unpause
    repot.dev/ready-command: |
      cli() { timeout 2 redis-cli "$@"; }
      sentinel() { cli -p 26379 sentinel "$@"; }
      # Counts those that have no flag beside their role, and have answered this Sentinel within 2 s.
      healthy() {
        sentinel "$1" main | awk '
          key == "flags" { flags = $0 }
          key == "last-ok-ping-reply" && flags !~ /,/ && $0 < 2000 { count++ }
          { key = $0 }
          END { print count + 0 }'
      }
      fail() { echo "$1"; exit 1; }

      master=$(sentinel get-master-addr-by-name main | head -n 1)
      role=$(cli role | head -n 4 | tr '\n' ' ')
      case $role in
        master*) [ "$master" = "$SELF" ] ;;
        *) [ "$role" = "slave $master 6379 connected " ] ;;
      esac || fail "Sentinel names $master, and Redis is $role"
      [ "$(healthy master)" = 1 ] || fail "Sentinel misses the master"
      [ "$(healthy replicas)" -ge 2 ] || fail "Sentinel misses a replica"
      [ "$(healthy sentinels)" -ge 2 ] || fail "Sentinel misses a Sentinel"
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
      initContainers:
        - name: configure
          image: redis:8.8
          command:
            - sh
            - -ec
            - |
              # The master is the one that a running Sentinel names, else the last one known, else the first pod.
              for peer in redis-0 redis-1 redis-2; do
                master=$(timeout 2 redis-cli -h "$peer.$DOMAIN" -p 26379 sentinel get-master-addr-by-name main | grep '^redis-') && break
              done
              touch /data/sentinel.conf
              : "${master:=$(sed -n 's/^sentinel monitor main \([^ ]*\) .*/\1/p' /data/sentinel.conf)}"
              : "${master:=redis-0.$DOMAIN}"

              echo "replica-announce-ip $SELF" >/data/redis.conf
              [ "$master" = "$SELF" ] || echo "replicaof $master 6379" >>/data/redis.conf
              # Sentinel keeps its identity and what it has learnt in this file, so it is written only once.
              [ -s /data/sentinel.conf ] || cat >/data/sentinel.conf <<END
              sentinel resolve-hostnames yes
              sentinel announce-hostnames yes
              sentinel announce-ip $SELF
              sentinel monitor main $master 6379 2
              sentinel down-after-milliseconds main 5000
              sentinel failover-timeout main 20000
              END
          env: &names
            - name: POD
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            - name: DOMAIN
              value: redis.$(NAMESPACE).svc.cluster.local
            - name: SELF
              value: $(POD).$(DOMAIN)
          volumeMounts: &data
            - name: data
              mountPath: /data
      containers:
        - name: redis
          image: redis:8.8
          command: [redis-server, /data/redis.conf]
          args: [--dir, /data, --appendonly, "yes", --protected-mode, "no"]
          env: *names
          ports:
            - name: redis
              containerPort: 6379
          readinessProbe:
            exec:
              command: [redis-cli, -e, ping]
            periodSeconds: 2
          volumeMounts: *data
        - name: sentinel
          image: redis:8.8
          command: [redis-server, /data/sentinel.conf, --sentinel]
          ports:
            - name: sentinel
              containerPort: 26379
          readinessProbe:
            tcpSocket:
              port: sentinel
            periodSeconds: 2
          volumeMounts: *data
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
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app: redis
  ports:
    - name: redis
      port: 6379
      targetPort: redis
---
apiVersion: v1
kind: Service
metadata:
  name: sentinel
spec:
  selector:
    app: redis
  ports:
    - name: sentinel
      port: 26379
      targetPort: sentinel
