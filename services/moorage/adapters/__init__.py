"""How the live services reach each other and their state: the protocol, Kafka and Redis."""
