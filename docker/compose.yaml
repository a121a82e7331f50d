# DATA=/path/to/files USER_ID=$(id -u):$(id -g) docker compose -f docker/compose.yaml run --rm correct
services:
  correct:
    build:
      context: ..
      dockerfile: docker/gpu.Dockerfile
    image: gpucorrect:gpu
    command: [correct, in.h5ad, -o, out.h5ad, --device, cuda, --summary, summary.json]
    user: ${USER_ID:-10001:10001}
    read_only: true
    tmpfs: [/tmp]
    volumes:
      - ${DATA:?Set DATA to the folder that holds the input}:/data
      - cache:/cache
    stop_grace_period: 30s
    deploy:
      resources:
        limits:
          cpus: ${CPUS:-4}
          memory: ${MEMORY:-16g}
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]

volumes:
  cache:
