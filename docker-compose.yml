# docker compose up                serves models/penguins
# MODEL=churn docker compose up    serves models/churn
name: demur

x-hardened: &hardened
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

services:
  demur:
    <<: *hardened
    build: .
    image: demur
    command: [serve, "/models/${MODEL:-penguins}", --watch]
    # Each variable is forwarded if it is set. The command and the ports determine the remaining settings.
    environment:
      DEMUR_DEVICE:
      DEMUR_WORKERS:
      DEMUR_THREADS:
      DEMUR_ACCESS_LOG:
      DEMUR_API_KEY:
      DEMUR_MAX_BODY_BYTES:
      DEMUR_MAX_ROWS:
      DEMUR_MAX_ROW_SAMPLES:
      DEMUR_MAX_ANSWER_NUMBERS:
      DEMUR_MAX_QUEUE:
      DEMUR_QUEUE_SECONDS:
      DEMUR_MAX_UNSENT_BYTES:
      DEMUR_MAX_CONNECTIONS:
      DEMUR_HEADER_TIMEOUT:
      DEMUR_TIMEOUT:
      DEMUR_WRITE_TIMEOUT:
      DEMUR_WORKER_TIMEOUT:
      DEMUR_INLINE_SECONDS:
      DEMUR_KEEP_ALIVE:
      DEMUR_SHUTDOWN_DELAY:
    init: true
    ports: ["127.0.0.1:8000:8000"]
    # Mount the parent directory: a mount of the model directory would still refer to it after its replacement.
    volumes: ["./models:/models:ro"]
    tmpfs: [/tmp]
    # Longer than DEMUR_TIMEOUT (30 seconds), so that accepted requests complete.
    stop_grace_period: 40s

  prometheus:
    <<: *hardened
    image: prom/prometheus:v3.17.0
    entrypoint: [sh, /etc/prometheus/start.sh]
    command: [--storage.tsdb.path=/prometheus]
    environment:
      DEMUR_API_KEY:
    tmpfs: [/tmp]
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus

  grafana:
    <<: *hardened
    image: grafana/grafana:13.4.1
    depends_on: [prometheus]
    environment:
      # Anonymous read-only access. There is no account, and therefore no default password.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/demur.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
    # Everything is provisioned from files, so no persistent volume is required.
    tmpfs: [/tmp, "/var/lib/grafana:mode=1777"]

volumes:
  prometheus:
