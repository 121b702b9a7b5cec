# A shop's visitors, its funnel and what its customers spend, on one budget.
kafka:
  bootstrap_servers: localhost:9092
  topics: [events]
  group_id: panstream-shop
events:
  user: customer_id
  time: timestamp
budget:
  epsilon: 8
  period: 12mo
queries:
  - name: visitors
    window: 1w
    grace: 1h
    expected_users: 200000
    statistics: [distinct_users, growth]
  - name: checkout
    window: 1w
    grace: 1h
    expected_users: {viewed: 150000, carted: 40000, paid: 15000}
    statistics: [distinct_users]
    group_by:
      # Each step is counted on its own. For those who did them all, see funnel.yaml.
      steps:
        - {name: viewed, where: {event: product_viewed}}
        - {name: carted, where: {event: added_to_cart}}
        - {name: paid, where: {event: order_paid}}
  - name: spending
    window: 1mo
    grace: 1h
    weight: 4
    expected_users: 50000
    where: {event: order_paid}
    # If many customers are at the cap, the total is far below the real one: raise it.
    amount: {field: total, cap: 300}
    event_cap: 5 # one customer counts for at most five orders a month
    statistics: [distinct_users, amount, amount_quantiles, event_total]
ratios:
  - {name: share_of_visitors, of: checkout, to: visitors}
  - {name: average_order, of: spending.amount.total, to: spending.event_total.total}
state:
  dir: ./state
