# The image that you have built from deploy/Dockerfile and pushed. None is published.
image: ""
imagePullSecrets: []
# Confines the controller to the release's namespace. Install with --skip-crds if you may not create CRDs.
namespaceOnly: false
# Adds the guard, which is cluster-wide.
guard: false
# The image of the pods that copy volumes, if it is not `image`.
moverImage: ""
# The most that a warm copy reads in a second, such as 50Mi.
moverBandwidth: ""
# More flags of `repot controller`, such as --allow-host=git.example.com.
args: []
# Each of these replaces what base/controller.yaml has.
replicas: null
resources: null
