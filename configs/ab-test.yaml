# One experiment. `panstream plan` gives the smallest lift that it can detect.
kafka:
  bootstrap_servers: localhost:9092
  topics: [events]
  group_id: panstream-ab-test
events:
  user: user_id
  time: timestamp
budget:
  epsilon: 4
  period: 12mo
queries:
  # The test is one window, read once, so it takes the whole year's budget. To run more tests in
  # the year, give each an `epsilon` of its own, such as 1.
  - name: new-checkout
    window: {start: 2026-03-02, end: 2026-03-16}
    grace: 1h
    where: {experiment: new-checkout}
    expected_users: {a/saw: 100000, b/saw: 100000, default: 20000}
    statistics: [distinct_users]
    group_by:
      fields:
        variant: [a, b]
      # Each step is counted on its own. For those who did them all, see funnel.yaml.
      steps:
        - {name: saw, where: {event: checkout_seen}}
        - {name: paid, where: {event: order_paid}}
      baseline: {variant: a}
state:
  dir: ./state
