# Raise the size. The operator drops that with a warning (dragonfly-operator#519). Under `orphan`,
# repot replaces the set and grows the claims. It needs no guard.
apiVersion: dragonflydb.io/v1alpha1
kind: Dragonfly
metadata:
  name: cache
  annotations:
    repot.dev/strategy: orphan
spec:
  replicas: 3
  image: docker.dragonflydb.io/dragonflydb/dragonfly:v1.30.0
  snapshot:
    persistentVolumeClaimSpec:
      accessModes: [ReadWriteOnce]
      resources:
        requests:
          storage: 1Gi
