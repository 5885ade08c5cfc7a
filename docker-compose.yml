# docker compose up --build      See docs/deploy.md, also for a GPU.
name: plr

x-confined: &confined
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local

x-serving: &serving
  <<: *confined
  build:
    context: .
    dockerfile: docker/Dockerfile
    target: serve
  init: true
  restart: unless-stopped
  stop_grace_period: 60s
  depends_on:
    trainer:
      condition: service_completed_successfully
    redis:
      condition: service_healthy

x-settings: &settings
  PLR_STORE: /store
  PLR_REDIS_URL: redis://redis:6379/0
  PLR_KEEP_DAYS: ${PLR_KEEP_DAYS:-}
  PLR_LABEL_STUDIO_URL: http://label-studio:8080
  PLR_LABEL_STUDIO_TOKEN: ${PLR_LABEL_STUDIO_TOKEN:-}

services:
  trainer:
    <<: *confined
    build:
      context: .
      dockerfile: docker/Dockerfile
      target: train
    command: [sh, /app/prepare.sh]
    environment:
      PLR_ANNOTATIONS: ${PLR_ANNOTATIONS:-}
      PLR_TRAIN_OPTIONS: ${PLR_TRAIN_OPTIONS:-}
    network_mode: none
    volumes:
      - ${PLR_DATA_DIR:-./data}:/data:ro
      - model:/model
      - runs:/runs
      - secrets:/secrets

  api:
    <<: *serving
    command:
      - sh
      - -c
      - PLR_API_KEY="$${PLR_API_KEY:-$$(cat /secrets/api-key)}" exec plr serve --model /model --host 0.0.0.0 --port 8000
    environment:
      <<: *settings
      PLR_API_KEY: ${PLR_API_KEY:-}
    ports:
      - ${PLR_BIND:-127.0.0.1}:${PLR_PORT:-8000}:8000
    networks: [default, labelling, private]
    volumes:
      - model:/model:ro
      - secrets:/secrets:ro
      - store:/store
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8000/ready', timeout=5)"]
      interval: 10s
      start_period: 60s

  worker:
    <<: *serving
    command: [plr, worker, --model, /model, --metrics-host, 0.0.0.0, --metrics-port, "9100"]
    environment: *settings
    networks: [labelling, private]
    volumes:
      - model:/model:ro
      - store:/store
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:9100/metrics', timeout=5)"]
      interval: 10s
      start_period: 60s

  # Whoever can write to Redis can run code in a worker, so it has no port and no way out.
  redis:
    <<: *confined
    image: redis:7.4.6-alpine
    user: redis
    command: [redis-server, --port, "6379", --dir, /data, --appendonly, "yes", --maxmemory-policy, noeviction]
    restart: unless-stopped
    networks: [private]
    volumes:
      - redis:/data
    healthcheck:
      test: [CMD, redis-cli, -p, "6379", ping]
      interval: 5s

  # docker compose --profile label-studio up      See docs/label-studio.md.
  label-studio:
    <<: *confined
    profiles: [label-studio]
    image: heartexlabs/label-studio:1.23.2
    restart: unless-stopped
    environment:
      COLLECT_ANALYTICS: "false"
      LATEST_VERSION_CHECK: "false"
      SENTRY_DSN: ""
      FRONTEND_SENTRY_DSN: ""
      # Without these it refuses a backend on a private address.
      ML_BLOCK_LOCAL_IP: "false"
      SSRF_PROTECTION_ENABLED: "false"
    ports:
      - 127.0.0.1:8080:8080
    # Its users can make it fetch any URL, so it must not share a network with Redis.
    networks: [default, labelling]
    volumes:
      - label-studio:/label-studio/data

networks:
  labelling:
    internal: true
  private:
    internal: true

volumes:
  label-studio:
  model:
  redis:
  runs:
  secrets:
  store:
