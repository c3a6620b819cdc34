# With a CRD that has neither field at this place, kubectl without validation drops both, and the
# pods run on the wrong nodes (redis-operator#647). repot refuses the commit, and says where they belong.
apiVersion: redis.redis.opstreelabs.in/v1beta2
kind: RedisCluster
metadata:
  name: cache
spec:
  clusterSize: 3
  persistenceEnabled: true
  kubernetesConfig:
    image: quay.io/opstree/redis:v7.0.15
  nodeSelector:
    pool: redis
  tolerations:
    - {key: pool, value: redis}
