# One image for the server and the demo's trainer. Build it from the repository's root.
ARG BASE=python:3.11-slim
FROM ${BASE}

# pip's arguments for torch. A pinned CPU build makes the image gigabytes smaller.
ARG TORCH=torch
RUN pip install --no-cache-dir ${TORCH}

WORKDIR /opt/graphfeed
COPY pyproject.toml README.md ./
COPY protos protos
COPY common common
COPY server server
COPY client client
RUN pip install --no-cache-dir .
COPY examples examples

# A new named volume takes its owner from the image's folder.
RUN useradd --uid 10001 --user-group --create-home graphfeed
RUN install -d -o 10001 -g 10001 /run/graphfeed /var/cache/graphfeed
USER 10001:10001
ENV GRAPHFEED_ADDRESS=/run/graphfeed/server.sock NUMBA_CACHE_DIR=/var/cache/graphfeed/numba PYTHONUNBUFFERED=1

# Serving the demo's graphs once fills numba's cache, so that a container starts without compiling.
RUN python examples/demo_graphs.py /var/cache/graphfeed/demo.pt \
    && data-server run /var/cache/graphfeed/demo.pt -- data-server status

# A large file may take hours. The start period ends with the first success.
HEALTHCHECK --interval=5s --timeout=10s --start-period=24h CMD ["data-server", "status"]
CMD ["data-server", "serve", "/var/cache/graphfeed/demo.pt"]
