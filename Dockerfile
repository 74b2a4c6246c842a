ARG BUILD_IMAGE=rust:1.95-bookworm
ARG RUNTIME_IMAGE=debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
WORKDIR /source
COPY . .
# A build image that has both programs in /built is used as it is.
RUN test -d /built || { \
      cargo build --release --locked --bin mr-node --example slow_wordcount && \
      install -Dt /built target/release/mr-node target/release/examples/slow_wordcount; }

FROM ${RUNTIME_IMAGE}
RUN useradd --system mr-node && install -d -m 700 -o mr-node /data /key
COPY --from=build /built/mr-node /usr/local/bin/
COPY --from=build /built/slow_wordcount /usr/local/lib/mr-node/
USER mr-node
ENV MR_DATA_DIR=/data
VOLUME /data
EXPOSE 7460
# Listing the jobs takes a majority.
HEALTHCHECK --interval=5s --timeout=10s --start-period=10s CMD mr-node jobs >/dev/null || exit 1
ENTRYPOINT ["mr-node"]
