# docker compose -f docker-compose.yml -f docker/compose.gpu.yml up --build
x-gpu: &gpu
  resources:
    reservations:
      devices:
        - driver: nvidia
          count: 1
          capabilities: [gpu]

x-serving: &serving
  build:
    args:
      RUNTIME: gpu
  environment:
    PLR_DEVICE: cuda
  deploy: *gpu

services:
  trainer:
    build:
      args:
        TORCH_INDEX: ""
    environment:
      PLR_DEVICE: cuda
    deploy: *gpu
  api: *serving
  worker: *serving
