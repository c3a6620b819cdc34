apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gitsyncs.repot.dev
spec:
  group: repot.dev
  names:
    kind: GitSync
    plural: gitsyncs
    singular: gitsync
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.appliedRevision
      name: Applied
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.repo
      name: Repo
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Keeps the objects in a Git repository applied and healthy.
        properties:
          spec:
            description: What to sync, and how.
            properties:
              adopt:
                description: >-
                  Whether to take over objects that Helm, Flux or Argo CD deployed. The default
                  is false.
                nullable: true
                type: boolean
              allowDependents:
                description: The other namespaces whose syncs may depend on this one, or * for all.
                items:
                  type: string
                nullable: true
                type: array
              charts:
                description: More charts, each with its own settings.
                items:
                  description: How to render the chart at path, or the one that repo and chart name.
                  properties:
                    beside:
                      description: >-
                        Releases of the same chart beside which this one may be installed as a second
                        copy.
                      items:
                        type: string
                      nullable: true
                      type: array
                    chart:
                      nullable: true
                      type: string
                    hooks:
                      description: Whether to run install and upgrade hooks. The default is run.
                      enum:
                      - run
                      - skip
                      - null
                      nullable: true
                      type: string
                    path:
                      description: "In charts: the chart's folder, relative to the sync's path."
                      nullable: true
                      type: string
                    postRenderers:
                      description: Each changes the chart's output, in turn.
                      items:
                        properties:
                          kustomize:
                            properties:
                              images:
                                items:
                                  properties:
                                    digest:
                                      nullable: true
                                      type: string
                                    name:
                                      type: string
                                    newName:
                                      nullable: true
                                      type: string
                                    newTag:
                                      nullable: true
                                      type: string
                                  required:
                                  - name
                                  type: object
                                nullable: true
                                type: array
                              patches:
                                items:
                                  properties:
                                    patch:
                                      description: A strategic merge patch or a JSON patch, as YAML.
                                      type: string
                                    target:
                                      nullable: true
                                      properties:
                                        annotationSelector:
                                          nullable: true
                                          type: string
                                        group:
                                          nullable: true
                                          type: string
                                        kind:
                                          nullable: true
                                          type: string
                                        labelSelector:
                                          nullable: true
                                          type: string
                                        name:
                                          nullable: true
                                          type: string
                                        namespace:
                                          nullable: true
                                          type: string
                                        version:
                                          nullable: true
                                          type: string
                                      type: object
                                  required:
                                  - patch
                                  type: object
                                nullable: true
                                type: array
                            type: object
                        required:
                        - kustomize
                        type: object
                      nullable: true
                      type: array
                    releaseName:
                      description: The default is the sync's name.
                      nullable: true
                      type: string
                    repo:
                      description: An http, https or oci URL of a chart repository.
                      nullable: true
                      type: string
                    secretRef:
                      description: A Secret with the keys username and password, for the host of repo.
                      nullable: true
                      properties:
                        name:
                          maxLength: 253
                          pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                          type: string
                      required:
                      - name
                      type: object
                    skipCrds:
                      description: Whether to leave out the chart's folder crds. The default is false.
                      nullable: true
                      type: boolean
                    values:
                      description: These win over the files, and over valuesFrom without a targetPath.
                      nullable: true
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    valuesFiles:
                      description: Relative to path. A later one wins.
                      items:
                        type: string
                      nullable: true
                      type: array
                    valuesFrom:
                      description: These win over the files, and a later one over an earlier one.
                      items:
                        description: Values in a `ConfigMap` or a Secret.
                        properties:
                          kind:
                            enum:
                            - ConfigMap
                            - Secret
                            type: string
                          name:
                            type: string
                          namespace:
                            description: The default is the sync's own.
                            nullable: true
                            type: string
                          optional:
                            description: Whether the object or its key may be absent. The default is false.
                            nullable: true
                            type: boolean
                          targetPath:
                            description: "Where the key holds a single value: its place among the values."
                            nullable: true
                            type: string
                          valuesKey:
                            description: The default is values.yaml.
                            nullable: true
                            type: string
                        required:
                        - kind
                        - name
                        type: object
                      nullable: true
                      type: array
                    version:
                      description: A version, or a range that is resolved at each interval.
                      nullable: true
                      type: string
                  type: object
                nullable: true
                type: array
              commitStatus:
                description: Where to post the status of each commit.
                nullable: true
                properties:
                  apiUrl:
                    description: The forge's API. The default comes from repo.
                    nullable: true
                    pattern: ^https?://[^@/]+(/.*)?$
                    type: string
                  context:
                    description: The name of the status. The default is repot/CLUSTER/NAMESPACE/NAME.
                    nullable: true
                    type: string
                  planPullRequests:
                    description: >-
                      Whether to post the plan of each pull request that is not from a fork. The
                      default is false.
                    nullable: true
                    type: boolean
                  provider:
                    enum:
                    - github
                    - gitlab
                    - gitea
                    - forgejo
                    - bitbucket-cloud
                    - bitbucket-data-center
                    - azure-devops
                    type: string
                  secretRef:
                    description: A Secret with the key token, or with the keys of a GitHub App.
                    properties:
                      name:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                        type: string
                    required:
                    - name
                    type: object
                  targetUrl:
                    description: What the status links to.
                    nullable: true
                    pattern: ^https?://[^@/]+(/.*)?$
                    type: string
                required:
                - provider
                - secretRef
                type: object
              createNamespace:
                description: Whether to create that namespace if it is absent. The default is false.
                nullable: true
                type: boolean
              decryption:
                description: Decrypts files that SOPS has encrypted with age.
                nullable: true
                properties:
                  secretRef:
                    description: A Secret whose keys end in .agekey.
                    properties:
                      name:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                        type: string
                    required:
                    - name
                    type: object
                required:
                - secretRef
                type: object
              dependsOn:
                description: Syncs that must be ready before a new commit is applied.
                items:
                  properties:
                    name:
                      maxLength: 52
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    namespace:
                      description: The default is this sync's. In another, that sync needs allowDependents.
                      maxLength: 63
                      nullable: true
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                  required:
                  - name
                  type: object
                nullable: true
                type: array
              exclude:
                description: Objects to leave out.
                items:
                  description: The objects that match all of its fields are no part of the sync.
                  properties:
                    group:
                      nullable: true
                      type: string
                    kind:
                      nullable: true
                      type: string
                    labels:
                      additionalProperties:
                        type: string
                      nullable: true
                      type: object
                    name:
                      nullable: true
                      type: string
                    namespace:
                      nullable: true
                      type: string
                  type: object
                nullable: true
                type: array
              helm:
                description: How to render the chart at path, or the one that repo and chart name.
                nullable: true
                properties:
                  beside:
                    description: >-
                      Releases of the same chart beside which this one may be installed as a second
                      copy.
                    items:
                      type: string
                    nullable: true
                    type: array
                  chart:
                    nullable: true
                    type: string
                  hooks:
                    description: Whether to run install and upgrade hooks. The default is run.
                    enum:
                    - run
                    - skip
                    - null
                    nullable: true
                    type: string
                  path:
                    description: "In charts: the chart's folder, relative to the sync's path."
                    nullable: true
                    type: string
                  postRenderers:
                    description: Each changes the chart's output, in turn.
                    items:
                      properties:
                        kustomize:
                          properties:
                            images:
                              items:
                                properties:
                                  digest:
                                    nullable: true
                                    type: string
                                  name:
                                    type: string
                                  newName:
                                    nullable: true
                                    type: string
                                  newTag:
                                    nullable: true
                                    type: string
                                required:
                                - name
                                type: object
                              nullable: true
                              type: array
                            patches:
                              items:
                                properties:
                                  patch:
                                    description: A strategic merge patch or a JSON patch, as YAML.
                                    type: string
                                  target:
                                    nullable: true
                                    properties:
                                      annotationSelector:
                                        nullable: true
                                        type: string
                                      group:
                                        nullable: true
                                        type: string
                                      kind:
                                        nullable: true
                                        type: string
                                      labelSelector:
                                        nullable: true
                                        type: string
                                      name:
                                        nullable: true
                                        type: string
                                      namespace:
                                        nullable: true
                                        type: string
                                      version:
                                        nullable: true
                                        type: string
                                    type: object
                                required:
                                - patch
                                type: object
                              nullable: true
                              type: array
                          type: object
                      required:
                      - kustomize
                      type: object
                    nullable: true
                    type: array
                  releaseName:
                    description: The default is the sync's name.
                    nullable: true
                    type: string
                  repo:
                    description: An http, https or oci URL of a chart repository.
                    nullable: true
                    type: string
                  secretRef:
                    description: A Secret with the keys username and password, for the host of repo.
                    nullable: true
                    properties:
                      name:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                        type: string
                    required:
                    - name
                    type: object
                  skipCrds:
                    description: Whether to leave out the chart's folder crds. The default is false.
                    nullable: true
                    type: boolean
                  values:
                    description: These win over the files, and over valuesFrom without a targetPath.
                    nullable: true
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  valuesFiles:
                    description: Relative to path. A later one wins.
                    items:
                      type: string
                    nullable: true
                    type: array
                  valuesFrom:
                    description: These win over the files, and a later one over an earlier one.
                    items:
                      description: Values in a `ConfigMap` or a Secret.
                      properties:
                        kind:
                          enum:
                          - ConfigMap
                          - Secret
                          type: string
                        name:
                          type: string
                        namespace:
                          description: The default is the sync's own.
                          nullable: true
                          type: string
                        optional:
                          description: Whether the object or its key may be absent. The default is false.
                          nullable: true
                          type: boolean
                        targetPath:
                          description: "Where the key holds a single value: its place among the values."
                          nullable: true
                          type: string
                        valuesKey:
                          description: The default is values.yaml.
                          nullable: true
                          type: string
                      required:
                      - kind
                      - name
                      type: object
                    nullable: true
                    type: array
                  version:
                    description: A version, or a range that is resolved at each interval.
                    nullable: true
                    type: string
                type: object
              ignore:
                description: Files to leave out, as in .sourceignore at the repository's root.
                items:
                  type: string
                nullable: true
                type: array
              interval:
                description: How often to fetch. The default is 1m.
                maxLength: 32
                nullable: true
                pattern: ^([0-9]+(ms|s|m|h))+$
                type: string
                x-kubernetes-validations:
                - message: use from 1s up to a year
                  rule: duration(self) >= duration('1s') && duration(self) <= duration('8760h')
              kubeConfig:
                description: Applies to another cluster, which then holds the sync's state too.
                nullable: true
                properties:
                  secretRef:
                    description: A key of a Secret in this namespace.
                    properties:
                      key:
                        description: The default is value, or else value.yaml.
                        nullable: true
                        type: string
                      name:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                        type: string
                    required:
                    - name
                    type: object
                required:
                - secretRef
                type: object
              kustomize:
                description: Fields of a kustomization, which are added to that of the path.
                nullable: true
                properties:
                  commonAnnotations:
                    additionalProperties:
                      type: string
                    nullable: true
                    type: object
                  components:
                    description: Relative to path.
                    items:
                      type: string
                    nullable: true
                    type: array
                  images:
                    items:
                      properties:
                        digest:
                          nullable: true
                          type: string
                        name:
                          type: string
                        newName:
                          nullable: true
                          type: string
                        newTag:
                          nullable: true
                          type: string
                      required:
                      - name
                      type: object
                    nullable: true
                    type: array
                  labels:
                    items:
                      properties:
                        includeSelectors:
                          nullable: true
                          type: boolean
                        includeTemplates:
                          nullable: true
                          type: boolean
                        pairs:
                          additionalProperties:
                            type: string
                          type: object
                      required:
                      - pairs
                      type: object
                    nullable: true
                    type: array
                  namePrefix:
                    nullable: true
                    type: string
                  nameSuffix:
                    nullable: true
                    type: string
                  namespace:
                    description: It replaces the namespace that an object names.
                    nullable: true
                    type: string
                  patches:
                    items:
                      properties:
                        patch:
                          description: A strategic merge patch or a JSON patch, as YAML.
                          type: string
                        target:
                          nullable: true
                          properties:
                            annotationSelector:
                              nullable: true
                              type: string
                            group:
                              nullable: true
                              type: string
                            kind:
                              nullable: true
                              type: string
                            labelSelector:
                              nullable: true
                              type: string
                            name:
                              nullable: true
                              type: string
                            namespace:
                              nullable: true
                              type: string
                            version:
                              nullable: true
                              type: string
                          type: object
                      required:
                      - patch
                      type: object
                    nullable: true
                    type: array
                  replicas:
                    items:
                      properties:
                        count:
                          format: int32
                          type: integer
                        name:
                          type: string
                      required:
                      - count
                      - name
                      type: object
                    nullable: true
                    type: array
                type: object
              moverBandwidth:
                description: >-
                  The most that a warm copy reads in a second, such as 50Mi. The default is the
                  controller's.
                maxLength: 32
                nullable: true
                pattern: ^[0-9]+([.][0-9]+)? ?([kKMGT]i?)?B?$
                type: string
              moverImage:
                description: >-
                  The image of repot for the pods that copy volumes. The default is the
                  controller's.
                maxLength: 1024
                nullable: true
                pattern: ^\S+$
                type: string
              notify:
                description: Where to tell of a failure, a closed gate and a finished migration.
                items:
                  properties:
                    provider:
                      enum:
                      - generic
                      - slack
                      type: string
                    secretRef:
                      description: >-
                        A Secret with the key address, and for generic, with token, which signs each
                        request.
                      properties:
                        name:
                          maxLength: 253
                          pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                          type: string
                      required:
                      - name
                      type: object
                  required:
                  - provider
                  - secretRef
                  type: object
                maxItems: 8
                nullable: true
                type: array
              path:
                description: The folder or file in the repository. The default is its root.
                maxLength: 1024
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: write it from the repository's root, without a leading / or ..
                  rule: "!self.matches('^/|(^|/)[.][.](/|$)')"
              postBuild:
                description: The values of the variables in the manifests and in helm.values.
                nullable: true
                properties:
                  substitute:
                    additionalProperties:
                      type: string
                    description: These win over substituteFrom.
                    nullable: true
                    type: object
                  substituteFrom:
                    description: A later one wins.
                    items:
                      description: A `ConfigMap` or a Secret.
                      properties:
                        kind:
                          enum:
                          - ConfigMap
                          - Secret
                          type: string
                        name:
                          type: string
                        namespace:
                          description: The default is the sync's own.
                          nullable: true
                          type: string
                        optional:
                          description: Whether it may be absent. The default is false.
                          nullable: true
                          type: boolean
                      required:
                      - kind
                      - name
                      type: object
                    nullable: true
                    type: array
                type: object
              prune:
                description: Whether to delete the objects that leave Git. The default is false.
                nullable: true
                type: boolean
              ref:
                description: >-
                  A branch, a tag or a commit, or an artifact's tag or digest. The default is the
                  remote's HEAD, or latest.
                minLength: 1
                nullable: true
                type: string
              repo:
                description: >-
                  An HTTP, HTTPS or SSH clone URL, without a password or token, or an artifact's
                  oci:// URL.
                maxLength: 2048
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: credentials belong in the Secret of secretRef
                  rule: "!self.matches('^https?://([^/]*:[^/]*|(gh[pousr]_|github_pat_|glpat-)[^/]*|[A-Za-z0-9]{40,})@')"
              rules:
                description: The repot.dev/ annotations, for objects that cannot carry them.
                items:
                  description: |-
                    The values of `repot.dev/` annotations for the objects that match. An object's own annotation
                    wins over a rule, and a later rule over an earlier one.
                  properties:
                    approval:
                      description: Either required or none.
                      nullable: true
                      type: string
                    commandContainer:
                      description: The container in which the commands run.
                      nullable: true
                      type: string
                    conflicts:
                      description: What happens to a field that another manager owns.
                      enum:
                      - force
                      - yield
                      - fail
                      - null
                      nullable: true
                      type: string
                    handoverCommand:
                      description: A shell command that has a leader hand over.
                      nullable: true
                      type: string
                    leaderCommand:
                      description: A shell command that exits 0 in a leader, and 1 in a follower.
                      nullable: true
                      type: string
                    leaderSelector:
                      description: A label selector that the leading pods match, such as role=master.
                      nullable: true
                      type: string
                    match:
                      description: The objects that have every one of the given values.
                      properties:
                        group:
                          nullable: true
                          type: string
                        kind:
                          type: string
                        name:
                          nullable: true
                          type: string
                        namespace:
                          nullable: true
                          type: string
                      required:
                      - kind
                      type: object
                    movedFrom:
                      description: >-
                        The workload whose data this one takes over. It is written to the object, so
                        that a revert finds it.
                      nullable: true
                      type: string
                    prune:
                      description: Whether a sync that prunes deletes the object once it has left Git.
                      enum:
                      - disabled
                      - enabled
                      - null
                      nullable: true
                      type: string
                    readyCommand:
                      description: A shell command that exits 0 once a pod has caught up.
                      nullable: true
                      type: string
                    restart:
                      description: Which pods repot evicts.
                      enum:
                      - needed
                      - all
                      - manual
                      - auto
                      - null
                      nullable: true
                      type: string
                    services:
                      description: Whether a Service's changes are ordered around a rollout.
                      enum:
                      - ordered
                      - immediate
                      - null
                      nullable: true
                      type: string
                    snapshotClass:
                      description: The class of the snapshots that precede a migration.
                      nullable: true
                      type: string
                    strategy:
                      description: What happens when Kubernetes forbids an update.
                      enum:
                      - block
                      - ignore
                      - orphan
                      - recreate
                      - null
                      nullable: true
                      type: string
                    volumes:
                      description: How a change of claim templates reaches the existing claims.
                      enum:
                      - expand
                      - keep
                      - detach
                      - move
                      - null
                      nullable: true
                      type: string
                    wave:
                      description: A wave starts when the lower ones are healthy.
                      format: int32
                      nullable: true
                      type: integer
                    window:
                      description: When pods may restart, such as "0 2 * * sat for 4h in Europe/Berlin".
                      nullable: true
                      type: string
                  required:
                  - match
                  type: object
                nullable: true
                type: array
              secretRef:
                description: >-
                  A Secret for the repository, with the keys that Flux uses, such as password, or
                  identity and known hosts.
                nullable: true
                properties:
                  name:
                    maxLength: 253
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    type: string
                required:
                - name
                type: object
              semver:
                description: "In place of ref: a range of versions, whose highest tag is followed."
                maxLength: 256
                minLength: 1
                nullable: true
                type: string
              serviceAccountName:
                description: >-
                  The service account to act as. Outside the controller's namespace the default
                  is "default".
                maxLength: 253
                nullable: true
                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                type: string
              strategy:
                description: >-
                  What to do where Kubernetes forbids an update, for objects that choose nothing.
                  The default is block.
                enum:
                - block
                - ignore
                - orphan
                - recreate
                - null
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: "recreate is never a default: use an annotation or a rule"
                  rule: self != 'recreate'
              targetNamespace:
                description: The place of objects that name no namespace. The default is this object's.
                maxLength: 63
                nullable: true
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                type: string
              timeout:
                description: How long a revision may go without progress. The default is 10m.
                maxLength: 32
                nullable: true
                pattern: ^([0-9]+(ms|s|m|h))+$
                type: string
                x-kubernetes-validations:
                - message: use from 1s up to a year
                  rule: duration(self) >= duration('1s') && duration(self) <= duration('8760h')
              verify:
                description: Applies only signed commits.
                nullable: true
                properties:
                  secretRef:
                    description: A Secret with the signers' SSH or PGP public keys, under any names.
                    properties:
                      name:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                        type: string
                    required:
                    - name
                    type: object
                required:
                - secretRef
                type: object
              webhook:
                description: Takes push webhooks at /hooks/NAMESPACE/NAME.
                nullable: true
                properties:
                  secretRef:
                    description: A Secret with the key token.
                    properties:
                      name:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                        type: string
                    required:
                    - name
                    type: object
                required:
                - secretRef
                type: object
            type: object
          status:
            default:
              observedGeneration: -1
            nullable: true
            properties:
              appliedRevision:
                description: The newest commit that was healthy.
                nullable: true
                type: string
              attemptedRevision:
                description: The newest commit that was fetched.
                nullable: true
                type: string
              charts:
                description: The version in use of each chart that has a range.
                items:
                  description: The version that a chart's range has given.
                  properties:
                    name:
                      type: string
                    range:
                      type: string
                    repo:
                      type: string
                    version:
                      type: string
                  required:
                  - name
                  - range
                  - repo
                  - version
                  type: object
                type: array
              conditions:
                description: Ready, Reconciling and Stalled, as kstatus reads them, and Degraded.
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              migrations:
                items:
                  description: A rollout that is under way.
                  properties:
                    held:
                      description: >-
                        The Services, budgets and network policies that take their final form when it
                        ends.
                      items:
                        type: string
                      type: array
                    workloads:
                      items:
                        type: string
                      type: array
                  required:
                  - held
                  - workloads
                  type: object
                type: array
              observedGeneration:
                format: int64
                nullable: true
                type: integer
              reconcileRequest:
                description: The newest request of "repot reconcile" that has been taken up.
                nullable: true
                type: string
              runBy:
                description: Who runs the sync. A controller is named by its Lease.
                nullable: true
                properties:
                  alsoSelectedBy:
                    description: Another controller whose shard overlaps, and which stands aside.
                    nullable: true
                    type: string
                  controller:
                    nullable: true
                    type: string
                  isQuestioned:
                    description: >-
                      Set by the other controller, and removed by the one that runs the sync to show
                      that it still does.
                    nullable: true
                    type: boolean
                  serviceAccountName:
                    description: The account of the spec under which a migration may have begun.
                    nullable: true
                    type: string
                type: object
            type: object
        required:
        - spec
        title: GitSync
        type: object
        x-kubernetes-validations:
        - message: the name has at most 52 characters, and no dot
          rule: self.metadata.name.size() <= 52 && !self.metadata.name.contains('.')
        - message: spec.repo is required, unless the sync has only charts from a chart repository
          rule: >-
            has(self.spec.repo) || has(self.spec.charts) || (has(self.spec.helm) &&
            has(self.spec.helm.chart))
    served: true
    storage: true
    subresources:
      status: {}
