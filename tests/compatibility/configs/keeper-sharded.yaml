kafka:
  bootstrap_servers: ${KAFKA}
  topics: [RECORDING]
  group_id: RECORDING
  scale: sharded
  idle_after: 1h # so that the clock closes no window
events: {user: user, time: time}
state: {dir: state, checkpoint_every: 5s}
http: {listen: "127.0.0.1:0", enable_reload: true}
keeper: {url: "${KEEPER}", token_file: keeper.token}
sinks:
  - {type: stdout}
  - {type: file, path: releases.jsonl}
budget: {epsilon: 1000000, period: 12mo}
queries:
  - &masked
    name: daily
    window: 1d
    grace: 0s
    expected_users: 400
    statistics: [distinct_users]
    sketches: {cells_per_user: 16, resize: false} # so that the checkpoint is small
  - {<<: *masked, name: monthly, window: 1mo, statistics: [incidence], max_count: 6}
  - {<<: *masked, name: interim, publish_every: 12h} # due while the keeper is away
  - {<<: *masked, name: growth, statistics: [distinct_users, growth]}
  - <<: *masked
    name: revenue
    where: {country: {like: [d*, f*]}, price: {gte: v1}} # every event passes
    amount: {field: [items.*.price, price], cap: 4}
    statistics: [distinct_users, amount, amount_quantiles]
  - <<: *masked
    name: funnel
    expected_users: 200
    group_by:
      fields: {country: [DE, FR]}
      funnel:
        - {name: came, where: {hour: {gte: 0}}}
        - {name: stayed, where: {hour: {gte: 12}}}
  - <<: *masked
    name: own
    epsilon: 100
    sketches: {guards: false, cells_per_user: 20}
  - <<: *masked
    name: top
    weight: 3
    statistics: [distinct_users, event_total]
    event_cap: 2
    group_by: {top: {field: country, count: 1}}
ratios:
  - {name: each, of: top.event_total.total, to: top}
  - {name: paying, of: revenue, to: daily}
