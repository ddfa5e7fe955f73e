# A server and a trainer that share only the sockets' volume: no /dev/shm, IPC namespace or network.
name: graphfeed

x-common: &common
  build:
    context: ..
    dockerfile: docker/Dockerfile
    args:
      TORCH: ${GRAPHFEED_TORCH:-torch}
  user: "10001:10001"
  init: true
  cap_drop: [ALL]

services:
  server:
    <<: *common
    # For your own data, mount it below and name it here.
    command: [data-server, serve, /var/cache/graphfeed/demo.pt]
    volumes:
      - sockets:/run/graphfeed
      # - /path/to/data:/data:ro
    network_mode: none
    restart: on-failure

  trainer:
    <<: *common
    command: [torchrun, --standalone, --nproc-per-node=2, examples/demo_train.py, "--epochs=${GRAPHFEED_EPOCHS:-15}"]
    volumes:
      - sockets:/run/graphfeed
    # No condition: a trainer waits for a server that is loading.
    depends_on: [server]
    healthcheck:
      disable: true

volumes:
  sockets:
