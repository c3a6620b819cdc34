# Builds deploy/Dockerfile into ./image.tar, with no registry and with a store of its own.
set -eu
checkout=$1 system=$2 name=$3

export BUILDAH_ISOLATION=chroot
buildah() { command buildah --root "$PWD/store" --runroot "$PWD/run" "$@"; }

base=$(buildah from scratch)
buildah add "$base" "$system" /
buildah commit --rm "$base" base
buildah build --pull-never --file "$checkout/deploy/Dockerfile" \
    --build-arg BASE_IMAGE=localhost/base \
    --build-context "renderers=$PWD/renderers" \
    --build-context "program=$PWD/program" \
    --tag "docker-archive:$PWD/image.tar:$name" "$checkout"
rm -r store run renderers program
