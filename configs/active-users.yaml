# Daily, weekly and monthly active users, from Segment events.
kafka:
  bootstrap_servers: localhost:9092
  topics: [events]
  group_id: panstream-active-users
events:
  # Name the one id that every event has. If they all have `userId`, as from a server, use that.
  # Never list both: whoever logs in would count twice, and lose privacy twice.
  user: anonymousId
  time: timestamp
budget:
  epsilon: 4
  period: 12mo
queries:
  - name: daily
    window: 1d
    expected_users: 100000
    statistics: [distinct_users]
    where: &activity {type: [track, page, screen]}
    grace: 1h # phones send their events late
  - name: weekly
    window: 1w
    expected_users: 250000
    statistics: [distinct_users]
    where: *activity
    grace: 1h
  # For the last 28 days on every day, write `window: 28d` and `slide: 1d`.
  - name: monthly
    window: 1mo
    expected_users: 500000
    statistics: [distinct_users]
    where: *activity
    grace: 1h
state:
  dir: ./state
