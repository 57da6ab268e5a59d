# docker compose -f docker-compose.yml -f docker-compose.gpu.yml up
services:
  demur:
    build:
      args:
        TORCH: ${TORCH:-cu132}
    image: demur:cuda
    environment:
      # Not `auto`: without a GPU, startup must fail instead of falling back to the CPU.
      DEMUR_DEVICE: cuda
      DEMUR_WORKERS: 1
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]
