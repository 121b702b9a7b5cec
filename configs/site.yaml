# A web site's first screen: visitors, page views, and top lists that nobody has to write out.
# It has a keeper, which must run on another machine. See docs/keeper.md and docs/lists.md.
kafka:
  bootstrap_servers: localhost:9092
  topics: [pageviews] # one event for each view
  group_id: panstream-site
events:
  user: user_id
  time: timestamp
keeper:
  url: https://keeper.example.com:9465
  token_file: keeper.token # (umask 077; openssl rand -hex 32 > keeper.token)
budget:
  epsilon: 8
  period: 12mo
queries:
  - name: daily
    window: 1d
    expected_users: 30000
    statistics: [distinct_users, event_total]
    event_cap: 20 # one visitor counts for at most 20 views a day
  - &weekly
    name: weekly
    window: 1w
    expected_users: 150000
    statistics: [distinct_users]
  - <<: *weekly
    name: monthly
    window: 1mo
    expected_users: 500000
  # A survey finds the values that many visitors have, and those are published as they are.
  # For a list, `expected_users` is the number of visitors in all.
  - <<: *weekly
    name: pages
    group_by:
      top: {field: url, count: 20, as: path} # without the host and the query string
  - <<: *weekly
    name: sources
    group_by:
      top: {field: referrer, count: 20, as: host}
  - <<: *weekly
    name: countries
    group_by:
      top: {field: country, count: 20}
  - <<: *weekly
    name: versions
    group_by:
      top: {field: version, count: 10}
ratios:
  - {name: views_per_visitor, of: daily.event_total.total, to: daily}
state:
  dir: ./state
