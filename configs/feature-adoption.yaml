# How many of a week's users tried each feature, from Segment events.
kafka:
  bootstrap_servers: localhost:9092
  topics: [events]
  group_id: panstream-feature-adoption
events:
  # Name the one id that every event has. If they all have `userId`, as from a server, use that.
  # Never list both: whoever logs in would count twice, and lose privacy twice.
  user: anonymousId
  time: timestamp
budget:
  epsilon: 4
  period: 12mo
queries:
  - name: features
    window: 1w
    statistics: [distinct_users]
    where: {type: track}
    group_by:
      named:
        search: {event: Search Performed}
        export: {event: [Report Exported, Data Downloaded]}
        large upload: {event: File Uploaded, properties.megabytes: {gte: 100}}
      total: true
    expected_users: {search: 120000, default: 30000, total: 250000}
    min_users: 1000
    grace: 1h
state:
  dir: ./state
