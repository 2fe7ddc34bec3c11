# From the repository's root: docker build -f deploy/Dockerfile -t talent-sync:0.1.0 .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo build --release --locked --bin talent-sync && cp target/release/talent-sync /

FROM debian:bookworm-slim
# Debian keeps only the newest version of a package, so a pinned one would soon fail.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libssl3 zlib1g \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /talent-sync /usr/local/bin/
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
# The default, loopback, cannot be reached from outside the container.
ENV TALENT_SYNC_LISTEN=0.0.0.0:8480
EXPOSE 8480
ENTRYPOINT ["talent-sync"]
CMD ["run"]
