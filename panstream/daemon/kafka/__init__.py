"""Talks to Kafka: clients, credentials, fetching and the consumer group."""
