FROM rust:1.95-bookworm AS build
COPY . /src
RUN cargo install --locked --path /src/cli --root /out

FROM debian:bookworm-slim
# Jobs run on an agent's file system, so Python is here for those that need it.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates python3-venv \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --create-home --home-dir /var/lib/squall squall
COPY --from=build /out/bin/squall /usr/local/bin/squall
USER squall
WORKDIR /var/lib/squall
VOLUME /var/lib/squall
ENTRYPOINT ["squall"]
CMD ["--help"]
