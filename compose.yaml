# The live service for a run's output, with Redis as its store and TF Serving to score:
#   AFRA_TOKEN=$(openssl rand -hex 16) AFRA_OUTPUT=./out AFRA_USER=$(id -u):$(id -g) docker compose up
# It is published on this machine's port 8501. Put a proxy with TLS in front of it for other machines.
services:
  afra:
    build: .
    platform: linux/amd64
    entrypoint: afra
    command: [serve, /output, --host, 0.0.0.0, --store, "redis://redis:6379", --backend, "http://serving:8501"]
    environment:
      AFRA_TOKEN: ${AFRA_TOKEN:?set it to a secret of 16 or more characters}
    # The output's owner, so that the next run can read the events that are handed over.
    user: ${AFRA_USER:-0:0}
    restart: unless-stopped
    stop_grace_period: 20s
    depends_on: [redis, serving]
    volumes:
      - type: bind
        source: ${AFRA_OUTPUT:-./out}
        target: /output
    ports:
      - "127.0.0.1:8501:8501"
    healthcheck:
      test: [CMD, curl, --fail, --silent, "http://localhost:8501/readyz"]
      start_period: 2m

  redis:
    image: redis:7.4
    # When it is full it refuses events, and does not silently drop histories.
    command: >-
      redis-server --appendonly yes --maxmemory ${AFRA_REDIS_MEMORY:-4gb} --maxmemory-policy noeviction
    restart: unless-stopped
    volumes:
      - store:/data

  # Server-side batching stays off: a malformed request fails its whole batch, and so would fail other clients' requests.
  serving:
    image: tensorflow/serving:2.18.0
    restart: unless-stopped
    environment:
      MODEL_NAME: ${AFRA_MODEL:-afra}
    volumes:
      - type: bind
        source: ${AFRA_OUTPUT:-./out}/serving
        target: /models
        read_only: true
    # TF Serving has no authentication, so only this machine may reach it. The service passes its REST calls on.
    ports:
      - "127.0.0.1:8500:8500" # gRPC

volumes:
  store:
