# Moorage on one machine. See docs/running.md.
# Kafka and Redis ask for no password, so only the containers can reach them.

x-unprivileged: &unprivileged
  restart: unless-stopped
  networks: [closed]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local

x-service: &service
  <<: *unprivileged
  build: .
  init: true
  environment: &servers
    MOORAGE_KAFKA: kafka:19092
    MOORAGE_REDIS: redis://redis:6379/0
  depends_on:
    kafka: {condition: service_healthy}
    redis: {condition: service_healthy}

x-health: &health
  interval: 15s
  timeout: 15s
  retries: 3
  start_period: 90s

services:
  request:
    <<: *service
    command: [service, request]
    healthcheck:
      <<: *health
      test: [CMD, moorage, service, request, --check]

  placement:
    <<: *service
    command: [service, placement]
    healthcheck:
      <<: *health
      test: [CMD, moorage, service, placement, --check]

  validation:
    <<: *service
    command: [service, validation]
    healthcheck:
      <<: *health
      test: [CMD, moorage, service, validation, --check]

  migration:
    <<: *service
    command: [service, migration]
    healthcheck:
      <<: *health
      test: [CMD, moorage, service, migration, --check]

  batch:
    <<: *service
    command: [service, batch]
    healthcheck:
      <<: *health
      test: [CMD, moorage, service, batch, --check]

  usage:
    <<: *service
    command: [service, usage]
    healthcheck:
      <<: *health
      test: [CMD, moorage, service, usage, --check]

  web:
    <<: *service
    command: [service, web]
    networks: [closed, default]
    ports: ["127.0.0.1:${MOORAGE_HTTP_PORT:-7420}:7420"]
    environment:
      <<: *servers
      # Docker forwards to the container's own address.
      MOORAGE_HTTP: 0.0.0.0:7420
      # One that it made for itself would be lost with the container.
      MOORAGE_TOKEN: "${MOORAGE_TOKEN:?set it to a secret, as docs/running.md shows}"
    healthcheck:
      <<: *health
      test: [CMD, moorage, service, web, --check]

  kafka:
    <<: *unprivileged
    image: apache/kafka:4.1.1
    user: appuser
    volumes: ["kafka:/var/lib/kafka/data"]
    stop_grace_period: 30s
    environment:
      CLUSTER_ID: bW9vcmFnZS1jb21wb3NlIQ
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      # A client comes back to the address that its listener advertises, and the host and the
      # containers know the broker by different addresses.
      KAFKA_LISTENERS: HOST://:9092,CONTAINERS://:19092,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:${MOORAGE_KAFKA_PORT:-9092},CONTAINERS://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,CONTAINERS:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: CONTAINERS
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      # The services create the topics. An early client must not, with other partition counts.
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
      # There is no replica to recover from, so a record is on disk before it is acknowledged.
      KAFKA_LOG_FLUSH_INTERVAL_MESSAGES: "1"
    healthcheck:
      <<: *health
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]

  redis:
    <<: *unprivileged
    image: redis:7.2-alpine
    user: redis
    volumes: ["redis:/data"]
    command: [redis-server, --appendonly, "yes", --appendfsync, always, --maxmemory-policy, noeviction]
    healthcheck:
      <<: *health
      interval: 5s
      # Without -e, redis-cli exits 0 while Redis is still loading its data.
      test: [CMD, redis-cli, -e, ping]

networks:
  closed:
    internal: true
    # With an address on the bridge, every user of the host could reach the containers.
    driver_opts:
      com.docker.network.bridge.inhibit_ipv4: "true"

volumes:
  kafka:
  redis:
