# The job, with a Postgres, a Kafka and a Prometheus of its own, on one machine. See docs/operations.md.
name: talent-sync

services:
  talent-sync:
    build: {context: .., dockerfile: deploy/Dockerfile}
    command: [run]
    environment:
      TALENT_SYNC_DATABASE_URL: postgres://pin@postgres/pin
      # Apart from the URL, where it would need escaping.
      PGPASSWORD: &password ${POSTGRES_PASSWORD:?choose a password for Postgres}
      TALENT_SYNC_BROKERS: kafka:19092
    ports: ["127.0.0.1:8480:8480"]
    # On a new database the job exits if either does not answer.
    depends_on:
      postgres: {condition: service_healthy}
      kafka: {condition: service_healthy}
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # The job takes up to 8 seconds to stop.
    stop_grace_period: 15s
    restart: unless-stopped

  postgres:
    image: postgres:15
    command: postgres -c shared_buffers=1GB -c max_wal_size=8GB
    environment:
      POSTGRES_USER: pin
      POSTGRES_PASSWORD: *password
    ports: ["127.0.0.1:5432:5432"]
    volumes: ["postgres:/var/lib/postgresql/data"]
    shm_size: 256m
    healthcheck:
      # Over TCP, as the image's first start runs a passing server on the Unix socket alone.
      test: pg_isready -h 127.0.0.1 -U pin
      interval: 2s
      retries: 60
    restart: unless-stopped

  kafka:
    image: apache/kafka:4.4.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      # A client goes on to the address that is advertised, so containers and the host each need their own.
      KAFKA_LISTENERS: CONTAINERS://:19092,HOST://:9092,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: CONTAINERS://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: CONTAINERS:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: CONTAINERS
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      # The defaults need three brokers.
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:19092 --list
      interval: 15s
      retries: 12
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus
    restart: unless-stopped

volumes:
  postgres:
  kafka:
  prometheus:
