# TF Serving for one model of a run's output:
#   AFRA_OUTPUT=./out AFRA_MODEL=afra docker compose up
# Server-side batching stays off: a malformed request fails its whole batch, and so would fail other clients' requests.
services:
  serving:
    image: tensorflow/serving:2.15.1
    restart: unless-stopped
    environment:
      MODEL_NAME: ${AFRA_MODEL:-afra}
    volumes:
      - type: bind
        source: ${AFRA_OUTPUT:-./out}/serving
        target: /models
        read_only: true
    # TF Serving has no authentication, so only this machine may reach it.
    ports:
      - "127.0.0.1:8500:8500" # gRPC
      - "127.0.0.1:8501:8501" # REST
