# Gives the trainer every GPU. The server needs none.
services:
  trainer:
    shm_size: 1gb # for NCCL; graphfeed does not use it
    ulimits:
      memlock: -1
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]
