# Saving this file reloads the daemon. An event is {"user_id": "u-17"}, dated by Kafka.
kafka:
  bootstrap_servers: kafka:19092
  topics: [events]
  group_id: panstream

events:
  user: user_id

budget:
  epsilon: 8
  period: 12mo

keeper:
  url: https://keeper:9465
  token_file: /run/keeper-access/token
  tls: {ca_file: /run/keeper-access/tls.crt}

queries:
  - name: daily
    window: 1d
    expected_users: 100000
    statistics: [distinct_users]
    publish_every: 1h

  # To see something soon. So many releases are noisy, and take budget from `daily`: drop it later.
  - name: by-minute
    window: 1m
    grace: 5s
    expected_users: 20000
    statistics: [distinct_users]

sinks:
  - {type: stdout}
  - {type: sql, url: "postgresql://panstream@postgres/panstream"}

state:
  dir: /var/lib/panstream/state
  key_dir: /var/lib/panstream/keys

http:
  listen: ":9464"
  watch_config: true
