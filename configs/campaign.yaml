# Reach and frequency of one campaign: how many people saw it, and how often.
kafka:
  bootstrap_servers: localhost:9092
  topics: [events]
  group_id: panstream-campaign
events:
  user: device_id
  time: timestamp
budget:
  epsilon: 2
  period: 12mo
queries:
  - name: spring
    window: {start: 2026-03-01, end: 2026-04-01}
    timezone: Europe/Berlin
    expected_users: 1000000
    where: {campaign: spring, kind: impression, viewable: {not: false}}
    max_count: 20
    crop: 10 # the frequency cap
    publish_every: 1d # the reach so far
    grace: 6h
state:
  dir: ./state
