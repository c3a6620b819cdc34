# The image that you have built from deploy/Dockerfile and pushed. None is published.
image: ""
imagePullSecrets: []
# Confines the controller to the release's namespace. Install with --skip-crds if you may not create CRDs.
namespaceOnly: false
# Adds the guard, which is cluster-wide.
guard: false
# More flags of `repot controller`, such as --allow-host=git.example.com.
args: []
# Each of these replaces what base/controller.yaml has.
replicas: null
resources: null
