# A Prefect server and one GPU machine that serves both deployments:
#   DEEPCODER_SECRET=deepcoder:$(openssl rand -hex 24) docker compose -f deployments/compose.yaml up
services:
  prefect:
    image: deepcoder-worker
    build: { context: .., dockerfile: deployments/Dockerfile }
    command: prefect server start --host 0.0.0.0
    environment:
      PREFECT_HOME: /data/prefect
      PREFECT_UI_API_URL: http://127.0.0.1:4200/api
      PREFECT_SERVER_API_AUTH_STRING: ${DEEPCODER_SECRET:?set it to NAME:PASSWORD}
      PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS: http://127.0.0.1:4200,http://localhost:4200
    ports: ["127.0.0.1:4200:4200"] # the API runs code, and has no TLS: keep it on loopback
    volumes: ["data:/data"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:4200/api/health')"]
      interval: 5s
      retries: 30
  worker:
    image: deepcoder-worker
    command: deepcoder serve --config ${DEEPCODER_CONFIG:-deepcoder-1.5b}
    depends_on: { prefect: { condition: service_healthy } }
    environment:
      PREFECT_API_URL: http://prefect:4200/api
      PREFECT_API_AUTH_STRING: ${DEEPCODER_SECRET:?set it to NAME:PASSWORD}
      HF_TOKEN:
    gpus: all
    init: true
    shm_size: 16g
    volumes: ["data:/data"]
    restart: unless-stopped

volumes:
  data: { name: deepcoder-data }
