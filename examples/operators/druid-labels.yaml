# Add a pod label. The operator writes it into the Service's selector, and then fails on the set,
# which leaves no endpoint (druid-operator#318). In a guarded namespace the Service is held, the
# set is replaced, and the Service follows the rollout.
apiVersion: druid.apache.org/v1alpha1
kind: Druid
metadata:
  name: shop
  annotations:
    repot.dev/strategy: orphan
spec:
  image: apache/druid:33.0.0
  startScript: /druid.sh
  commonConfigMountPath: /opt/druid/conf/druid/cluster/_common
  common.runtime.properties: druid.zk.service.host=zookeeper
  podLabels:
    environment: production
  nodes:
    historicals:
      nodeType: historical
      kind: StatefulSet
      replicas: 3
      druid.port: 8088
      nodeConfigMountPath: /opt/druid/conf/druid/cluster/data/historical
      runtime.properties: druid.service=druid/historical
      services:
        - spec:
            clusterIP: None
      volumeClaimTemplates:
        - metadata:
            name: data
          spec:
            storageClassName: standard
            accessModes: [ReadWriteOnce]
            resources:
              requests:
                storage: 1Gi
