# From the root of the repository: docker build -f deploy/Dockerfile -t IMAGE .
# For buildah, other base images and programs that are already built, see docs/installing.md.
ARG GO_IMAGE=golang:1.26-bookworm
ARG RUST_IMAGE=rust:1.95-bookworm
ARG BASE_IMAGE=debian:bookworm-slim

FROM ${GO_IMAGE} AS build-renderers
ENV CGO_ENABLED=0 GOBIN=/out
RUN go install helm.sh/helm/v4/cmd/helm@v4.2.0 \
 && go install sigs.k8s.io/kustomize/kustomize/v5@v5.8.1 \
 && go install github.com/getsops/sops/v3/cmd/sops@v3.13.1

FROM ${RUST_IMAGE} AS build-program
WORKDIR /src
COPY . .
RUN cargo build --release --locked --bin repot

# `--build-context NAME=FOLDER` replaces either of these two stages, and the build behind it.
FROM scratch AS renderers
COPY --from=build-renderers /out/ /

FROM scratch AS program
COPY --from=build-program /src/target/release/repot /

FROM ${BASE_IMAGE}
# Kustomize fetches remote bases with git, and the mover copies with rsync.
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates git rsync tini && rm -rf /var/lib/apt/lists/*
# The kubelet passes on only the user of USER. Unless that has an entry here, its group is root.
RUN groupadd --gid 65532 repot \
 && useradd --uid 65532 --gid 65532 --no-log-init --home-dir /nonexistent --shell /usr/sbin/nologin repot
COPY --from=renderers /helm /kustomize /sops /usr/local/bin/
COPY --from=program /repot /usr/local/bin/
# A number, so that the kubelet can check runAsNonRoot.
USER 65532:65532
# A render that is killed leaves its children to the first process, and repot waits only for its own.
ENTRYPOINT ["/usr/bin/tini", "--", "/usr/local/bin/repot"]
