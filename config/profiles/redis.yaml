# OT-CONTAINER-KIT/redis-operator
group: redis.redis.opstreelabs.in
kind: Redis
sets: ["{name}"]
fields:
  - {from: spec.storage.volumeClaimTemplate.spec, claim: "{set}"}
---
group: redis.redis.opstreelabs.in
kind: RedisCluster
sets: ["{name}-leader", "{name}-follower"]
fields:
  - {from: spec.storage.nodeConfVolumeClaimTemplate.spec, claim: node-conf, when: spec.storage.nodeConfVolume, unless: {spec.persistenceEnabled: false}}
  - {from: spec.storage.volumeClaimTemplate.spec, claim: "{set}", unless: {spec.persistenceEnabled: false}}
  - {from: spec.podManagementPolicy, to: spec.podManagementPolicy}
---
group: redis.redis.opstreelabs.in
kind: RedisReplication
sets: ["{name}"]
fields:
  - {from: spec.storage.volumeClaimTemplate.spec, claim: "{set}"}
  - {from: spec.podManagementPolicy, to: spec.podManagementPolicy}
---
group: redis.redis.opstreelabs.in
kind: RedisSentinel
sets: ["{name}-sentinel"]
fields:
  - {from: spec.podManagementPolicy, to: spec.podManagementPolicy}
