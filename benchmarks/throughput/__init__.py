"""The whole daemon and consumers without privacy, each reading the same Apache Kafka."""
