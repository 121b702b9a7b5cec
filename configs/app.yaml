# An app's whole weekly report, on one budget. `panstream plan` shows how wrong each figure will be.
kafka:
  bootstrap_servers: localhost:9092
  topics: [events]
  group_id: panstream-app
events:
  user: user_id
  time: timestamp
budget:
  epsilon: 8
  period: 12mo
queries:
  - &users
    name: daily
    window: 1d
    grace: 1h # phones send their events late
    expected_users: 100000
    statistics: [distinct_users]
  - <<: *users
    name: weekly
    window: 1w
    expected_users: 250000
    statistics: [distinct_users, growth]
  - <<: *users
    name: monthly
    window: 1mo
    expected_users: 500000
  - <<: *users
    name: countries
    window: 1w
    expected_users: 40000 # in each
    group_by:
      fields:
        country: [BR, DE, FR, IN, JP, US]
  - <<: *users
    name: features
    window: 1mo
    expected_users: 50000
    group_by:
      fields:
        feature:
          [alerts, archive, calendar, charts, chat, comments, drafts, export, filters, folders,
           import, invite, maps, notes, offline, print, search, share, tags, themes]
  - <<: *users
    name: revenue
    window: 1mo
    expected_users: 25000
    where: {event: purchase}
    amount: {field: amount, cap: 100} # one user counts for at most 100 a month
    statistics: [distinct_users, amount]
  - <<: *users
    name: cohorts
    window: 1w
    expected_users: {"0": 20000, "1": 8000, "2": 6000, default: 5000}
    group_by:
      cohort: {field: signed_up, ages: [0, 1, 2, 3, 4]}
  - <<: *users
    name: onboarding
    window: 1mo
    expected_users: {opened: 80000, registered: 60000, connected: 45000, finished: 30000}
    group_by:
      # Each step is counted on its own. For those who did them all, see funnel.yaml.
      steps:
        - {name: opened, where: {event: opened}}
        - {name: registered, where: {event: registered}}
        - {name: connected, where: {event: connected}}
        - {name: finished, where: {event: finished}}
ratios:
  - {name: stickiness, of: daily, to: monthly}
  - {name: paying, of: revenue, to: monthly}
state:
  dir: ./state
