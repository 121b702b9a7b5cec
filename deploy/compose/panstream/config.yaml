# Saving this file reloads the daemon. An event is {"user_id": "u-17"}, dated by Kafka.
kafka:
  bootstrap_servers: kafka:19092
  topics: [events]
  group_id: panstream

events:
  user: user_id

queries:
  - name: daily
    window: 1d
    epsilon: 1.0
    expected_users: 100000
    publish_every: 1h

  # To see something soon. It costs a constant visitor 1,440 epsilon a day: drop it for real users.
  - name: by-minute
    window: 1m
    grace: 5s
    epsilon: 1.0
    expected_users: 20000

sinks:
  - {type: stdout}
  - {type: sql, url: "postgresql://panstream@postgres/panstream"}

state:
  dir: /var/lib/panstream/state
  key_dir: /var/lib/panstream/keys

http:
  listen: ":9464"
  watch_config: true
