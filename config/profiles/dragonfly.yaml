# dragonflydb/dragonfly-operator
group: dragonflydb.io
kind: Dragonfly
sets: ["{name}"]
fields:
  - {from: spec.tiering.persistentVolumeClaimSpec, claim: tiering}
  - {from: spec.snapshot.persistentVolumeClaimSpec, claim: df}
