# Daily and monthly users of a topic of JSON events such as
#   {"user_id": "u-17", "timestamp": "2026-03-01T09:30:00Z", "event": "purchase"}
# `make kafka` starts a broker that this file works against. Every key: docs/configuration.md.
kafka:
  bootstrap_servers: 127.0.0.1:9092
  topics: [events]
  group_id: panstream

events:
  user: user_id
  time: timestamp

budget:
  epsilon: 8
  period: 12mo

queries:
  - name: daily
    window: 1d
    expected_users: 100000
    statistics: [distinct_users]
    publish_every: 6h

  - name: monthly-buyers
    window: 1mo
    expected_users: 50000
    where: {event: purchase}
    statistics: [distinct_users, cropped_mean]

state:
  dir: ./state

sinks:
  - {type: stdout}
  - {type: file, path: releases.jsonl}
