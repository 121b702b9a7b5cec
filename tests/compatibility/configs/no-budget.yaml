kafka:
  bootstrap_servers: ${KAFKA}
  topics: [RECORDING]
  group_id: RECORDING
  scale: single
  idle_after: 1h # so that the clock closes no window
events: {user: user, time: time}
state: {dir: state, checkpoint_every: 5s}
http: {listen: "127.0.0.1:0", enable_reload: true}
sinks:
  - {type: stdout}
  - {type: file, path: releases.jsonl}
queries:
  - &sharp
    name: hashed
    window: 1d
    grace: 0s
    epsilon: 100
    expected_users: 400
    statistics: [distinct_users]
    sketches: {guards: false, cells_per_user: 20}
  - {<<: *sharp, name: frequency, statistics: [incidence], max_count: 4}
  - {<<: *sharp, name: interim, publish_every: 12h}
  - {<<: *sharp, name: rolling, window: 2d, slide: 1d}
  - {<<: *sharp, name: afternoon, window: 1mo, where: {hour: {gte: 12}}}
  - {<<: *sharp, name: withheld, min_users: 5000}
  - <<: *sharp
    name: countries
    group_by: {fields: {country: [DE, FR]}, total: true, unit: user_in_group}
  - {<<: *sharp, name: sampled, group_by: {fields: {country: [DE, FR]}}}
  - {name: everything, window: 1d, grace: 0s, epsilon: 20, expected_users: 400, max_count: 3}
  - &dense
    name: dense
    window: 1d
    grace: 0s
    epsilon: 100
    expected_users: 500
    statistics: [distinct_users]
    universe: {size: 500, dense_ids: true}
  - {<<: *dense, name: dense-frequency, window: 1mo, statistics: [incidence], max_count: 6}
  - name: events
    unit: event
    window: {start: 2025-03-01, end: 2025-03-04}
    publish_every: 12h
    grace: 0s
    epsilon: 100
