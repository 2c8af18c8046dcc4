# From the root of the repository:
#     docker build --file deploy/Dockerfile --tag pilotlight .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path profiler-cli --root /usr/local

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /usr/local/bin/pilotlight /usr/bin/pilotlight
ENTRYPOINT ["/usr/bin/pilotlight"]
