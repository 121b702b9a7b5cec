# One release over a whole file that has a user_id column or field:
#   panstream replay configs/replay.yaml events.csv
events:
  user: user_id

budget:
  epsilon: 4
  period: 12mo

queries:
  - name: everyone
    window: all
    expected_users: 20000
