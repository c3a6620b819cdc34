# From the root of the repository: docker build -f deploy/Dockerfile -t IMAGE .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --bin repot

FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /src/target/release/repot /usr/local/bin/repot
# A number, so that the kubelet can check runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/repot"]
