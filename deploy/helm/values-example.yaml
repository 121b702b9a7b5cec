# helm install stats deploy/helm/panstream -f deploy/helm/values-example.yaml
# It expects a Secret named kafka-access, with the keys ca.crt and password.
config:
  kafka:
    bootstrap_servers: kafka.kafka.svc:9093
    topics: [events]
    group_id: panstream
    tls: {ca_file: /etc/panstream-secrets/ca.crt}
    sasl:
      mechanism: SCRAM-SHA-512
      username: panstream
      password_file: /etc/panstream-secrets/password
  events:
    user: user_id
    time: timestamp
  budget:
    epsilon: 4
    period: 12mo
  queries:
    - name: daily
      window: 1d
      expected_users: 1000000
      publish_every: 1h
  sinks:
    - {type: kafka, topic: panstream.releases}

secret:
  existing: kafka-access

serviceMonitor: {enabled: true}
prometheusRule: {enabled: true}
dashboard: {enabled: true}
