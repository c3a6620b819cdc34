# datainfrahq/druid-operator. A node's value wins over the cluster's.
group: druid.apache.org
kind: Druid
each: spec.nodes
sets: ["druid-{name}-{key}"]
fields:
  - {from: spec.volumeClaimTemplates, to: spec.volumeClaimTemplates}
  - {from: "spec.nodes.{key}.volumeClaimTemplates", to: spec.volumeClaimTemplates}
  - {from: spec.podManagementPolicy, to: spec.podManagementPolicy}
  - {from: "spec.nodes.{key}.podManagementPolicy", to: spec.podManagementPolicy}
  - {from: spec.podLabels, to: spec.selector.matchLabels, exact: true, own: &own [app, component, druid_cr, nodeSpecUniqueStr]}
  - {from: spec.podLabels, to: spec.template.metadata.labels, own: *own}
  - {from: "spec.nodes.{key}.podLabels", to: spec.selector.matchLabels, own: *own}
  - {from: "spec.nodes.{key}.podLabels", to: spec.template.metadata.labels, own: *own}
