# From the root of the repository: docker build -f deploy/Dockerfile -t IMAGE .
FROM golang:1.26-bookworm AS renderers
ENV CGO_ENABLED=0
RUN go install helm.sh/helm/v4/cmd/helm@v4.2.0 \
 && go install sigs.k8s.io/kustomize/kustomize/v5@v5.8.1 \
 && go install github.com/getsops/sops/v3/cmd/sops@v3.13.1

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --bin repot

FROM debian:bookworm-slim
# Kustomize fetches remote bases with git, and the mover copies with rsync.
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates git rsync && rm -rf /var/lib/apt/lists/*
COPY --from=renderers /go/bin/ /usr/local/bin/
COPY --from=build /src/target/release/repot /usr/local/bin/repot
# A number, so that the kubelet can check runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/repot"]
