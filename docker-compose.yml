# docker compose up, with POSTGRES_PASSWORD and USTAR_BOOTSTRAP_KEY in the environment or in .env. See docs/deployment.md.
name: ustar

x-ustar: &ustar
  build:
    context: .
    args:
      TORCH_INDEX_URL: ${TORCH_INDEX_URL:-}
  init: true
  restart: unless-stopped
  stop_grace_period: 20s
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  volumes: ["policies:/data"]
  depends_on:
    database:
      condition: service_healthy

x-database: &database
  USTAR_DATABASE_URL: postgresql://ustar@database/ustar
  PGPASSWORD: &password ${POSTGRES_PASSWORD:?choose a password for the database, such as the output of openssl rand -hex 24}

services:
  database:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: ustar
      POSTGRES_PASSWORD: *password
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, ustar]
      interval: 3s
      retries: 20

  api:
    <<: *ustar
    command: [serve, --no-worker]
    ports: ["${USTAR_PUBLISH:-127.0.0.1:8000}:8000"]
    environment:
      <<: *database
      USTAR_BOOTSTRAP_KEY: ${USTAR_BOOTSTRAP_KEY:?choose the first API key, such as the output of openssl rand -hex 24}
      USTAR_PROCESSES: ${USTAR_PROCESSES:-1}

  worker: &worker
    <<: *ustar
    command: [worker, --device, cpu]
    environment: *database
    cpu_shares: 64 # of 1024: queries come first

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    command: [worker, --device, cuda]
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: all, capabilities: [gpu] }]

volumes:
  database:
  policies:
