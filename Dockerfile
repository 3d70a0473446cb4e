FROM rust:1.100-bookworm AS build
COPY . /src
RUN cargo install --locked --path /src/cli --root /out

# Jobs run on an agent's file system, so Python is here for those that need it.
FROM python:3.15-slim-bookworm
RUN useradd --system --create-home --home-dir /var/lib/squall squall
COPY --from=build /out/bin/squall /usr/local/bin/squall
USER squall
WORKDIR /var/lib/squall
VOLUME /var/lib/squall
ENTRYPOINT ["squall"]
CMD ["--help"]
