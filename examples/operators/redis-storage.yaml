# Change anything under volumeClaimTemplate. The operator drops the change (before 0.10
# it looped on the error). repot names it, and under `orphan` carries it to the leader and the follower.
# The operator copies this resource's annotations into its sets, so choose the strategy elsewhere:
#   kubectl annotate namespace NAMESPACE repot.dev/strategy=orphan
apiVersion: redis.redis.opstreelabs.in/v1beta2
kind: RedisCluster
metadata:
  name: cache
spec:
  clusterSize: 3
  persistenceEnabled: true
  kubernetesConfig:
    image: quay.io/opstree/redis:v7.0.15
  storage:
    volumeClaimTemplate:
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 1Gi
