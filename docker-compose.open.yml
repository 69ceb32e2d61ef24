# Publishes Kafka and Redis on 127.0.0.1, for producers and consumers on the host.
# They ask for no password, so every user of the host may then do anything. See docs/running.md.

services:
  kafka:
    networks: [closed, default]
    ports: ["127.0.0.1:${MOORAGE_KAFKA_PORT:-9092}:9092"]

  redis:
    networks: [closed, default]
    ports: ["127.0.0.1:${MOORAGE_REDIS_PORT:-6379}:6379"]
