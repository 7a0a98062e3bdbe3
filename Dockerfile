# See docs/deployment.md.

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --bin ferrymq

FROM debian:bookworm-slim
# The system's CAs are for a database's or a directory's certificate.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --home-dir /var/lib/ferrymq --shell /usr/sbin/nologin ferrymq \
    && install -d -o ferrymq -g ferrymq /var/lib/ferrymq
COPY --from=build /source/target/release/ferrymq /usr/local/bin/ferrymq
COPY deploy/container.yaml /etc/ferrymq/mesh.yaml
USER 10001:10001
WORKDIR /var/lib/ferrymq
VOLUME /var/lib/ferrymq
EXPOSE 61616 61613 61614 8161 7400/udp
ENTRYPOINT ["ferrymq"]
CMD ["run", "/etc/ferrymq/mesh.yaml"]
