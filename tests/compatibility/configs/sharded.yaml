kafka:
  bootstrap_servers: ${KAFKA}
  topics: [RECORDING]
  group_id: RECORDING
  scale: sharded
  idle_after: 1h # so that the clock closes no window
events: {user: user, time: time}
state: {dir: state, checkpoint_every: 5s}
http: {listen: "127.0.0.1:0", enable_reload: true}
sinks:
  - {type: stdout}
  - {type: file, path: releases.jsonl}
  - {type: sql, url: "sqlite:///numbers.db"}
# The queries with an epsilon of their own take 30 times 73,400 of it, and the others draw on the
# rest. So many breaches leave each table only an arc of the users, and yet little noise.
budget: {epsilon: 2203400, period: 12mo, breaches: 30}
queries:
  - &drawing
    name: daily
    window: 1d
    grace: 0s
    expected_users: 400
    statistics: [distinct_users]
  - {<<: *drawing, name: monthly, window: 1mo, weight: 4}
  - {<<: *drawing, name: interim, publish_every: 12h} # due while the sinks fail
  - {<<: *drawing, name: growth, statistics: [distinct_users, growth]}
  - &amounts
    <<: *drawing
    name: revenue
    where: {country: {like: [d*, f*]}, price: {gte: v1}} # every event passes
    amount: {field: [items.*.price, price], cap: 4}
    statistics: [distinct_users, amount, amount_quantiles]
  - {<<: *drawing, name: cohorts, group_by: {cohort: {field: signed_up, ages: [0, 1]}}}
  - <<: *drawing
    name: funnel
    expected_users: 200
    group_by:
      fields: {country: [DE, FR]}
      steps: {came: {hour: {gte: 0}}, stayed: {hour: {gte: 12}}}
      baseline: {country: DE}
  - {<<: *drawing, name: own-growth, epsilon: 100, statistics: [distinct_users, growth]}
  - {<<: *amounts, name: own-revenue, epsilon: 100}
  - <<: *drawing
    name: top
    weight: 3
    statistics: [distinct_users, event_total]
    event_cap: 2
    group_by: {top: {field: country, count: 1}}
ratios:
  - {name: each, of: top.event_total.total, to: top}
  - {name: paying, of: revenue, to: daily}
