apiVersion: v2
name: repot
description: A GitOps controller that replaces StatefulSets under their running pods
version: 0.1.0
appVersion: 0.1.0
