# Prometheus alerts, for any job with panstream in its name. Each has an entry in docs/runbook.md.
groups:
  - name: panstream
    rules:
      - alert: PanstreamDown
        expr: max by (namespace, job) (up{job=~".*panstream.*"}) == 0 or absent(up{job=~".*panstream.*"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Prometheus can scrape no panstream daemon.
          runbook_url: docs/runbook.md#panstreamdown

      - alert: PanstreamNoOwner
        expr: sum by (namespace, job) (panstream_owner{job=~".*panstream.*"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No daemon is reading events, or merging the shards.
          runbook_url: docs/runbook.md#panstreamnoowner

      - alert: PanstreamSeveralOwners
        expr: sum by (namespace, job) (panstream_owner{job=~".*panstream.*"}) > 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Several daemons each hold a state, so the budget may be spent more than once.
          runbook_url: docs/runbook.md#panstreamseveralowners

      - alert: PanstreamNotReady
        expr: panstream_ready{job=~".*panstream.*"} == 0 or up{job=~".*panstream.*"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is neither reading nor standing by."
          runbook_url: docs/runbook.md#panstreamnotready

      - alert: PanstreamCheckpointFailing
        expr: increase(panstream_checkpoint_failures_total{job=~".*panstream.*"}[5m]) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Checkpoints fail, so nothing is read or published.
          runbook_url: docs/runbook.md#panstreamcheckpointfailing

      - alert: PanstreamCheckpointOld
        expr: time() - panstream_checkpoint_last_success_timestamp_seconds{job=~".*panstream.*"} > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The last checkpoint is over 15 minutes old.
          runbook_url: docs/runbook.md#panstreamcheckpointold

      - alert: PanstreamReleaseOverdue
        expr: panstream_release_overdue_seconds{job=~".*panstream.*"} > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A release of {{ $labels.query }} is over 15 minutes late.
          runbook_url: docs/runbook.md#panstreamreleaseoverdue

      - alert: PanstreamShardSilent
        expr: max by (namespace, job, shard) (panstream_shard_silence_seconds{job=~".*panstream.*"}) > 60
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Shard {{ $labels.shard }} does not report, and releases will go on without it.
          runbook_url: docs/runbook.md#panstreamshardsilent

      - alert: PanstreamLagGrowing
        expr: |
          sum by (namespace, job) (panstream_consumer_lag_records{job=~".*panstream.*"}) > 10000
          and
          sum by (namespace, job) (deriv(panstream_consumer_lag_records{job=~".*panstream.*"}[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Events arrive faster than they are counted.
          runbook_url: docs/runbook.md#panstreamlaggrowing

      - alert: PanstreamNoRecords
        expr: sum by (namespace, job) (increase(panstream_records_total{job=~".*panstream.*"}[30m])) == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: No record has been read for an hour.
          runbook_url: docs/runbook.md#panstreamnorecords

      - alert: PanstreamRecordsRejected
        expr: |
          sum by (namespace, job, reason) (rate(panstream_records_rejected_total{job=~".*panstream.*", reason!="tombstone"}[10m]))
          / on (namespace, job) group_left ()
          sum by (namespace, job) (rate(panstream_records_total{job=~".*panstream.*"}[10m]))
          > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of records are rejected as {{ $labels.reason }}."
          runbook_url: docs/runbook.md#panstreamrecordsrejected

      - alert: PanstreamSinkStuck
        expr: panstream_sink_backlog_releases{job=~".*panstream.*"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Releases are waiting for the sink {{ $labels.sink }}.
          runbook_url: docs/runbook.md#panstreamsinkstuck

      - alert: PanstreamTrimFailing
        expr: increase(panstream_trim_failures_total{job=~".*panstream.*"}[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Raw events are not being deleted from Kafka.
          runbook_url: docs/runbook.md#panstreamtrimfailing

      - alert: PanstreamReloadFailed
        expr: panstream_config_last_reload_successful{job=~".*panstream.*"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused a new config, and runs the old one."
          runbook_url: docs/runbook.md#panstreamreloadfailed

      - alert: PanstreamDataLoss
        expr: max by (namespace, job, query) (panstream_release_flag{job=~".*panstream.*", flag="data_loss"}) == 1
        labels: {severity: warning}
        annotations:
          summary: The latest release of {{ $labels.query }} misses records.
          runbook_url: docs/runbook.md#panstreamdataloss

      - alert: PanstreamRecordsUncounted
        expr: max by (namespace, job, query) (panstream_release_flag{job=~".*panstream.*", flag="uncounted"}) == 1
        labels: {severity: warning}
        annotations:
          summary: The latest release of {{ $labels.query }} rests on a window with over 1% of its records rejected or late.
          runbook_url: docs/runbook.md#panstreamrecordsuncounted

      # A ratio has no size. It only carries the flags of its queries.
      - alert: PanstreamQueryOutgrown
        expr: max by (namespace, job, query, flag) (panstream_release_flag{job=~".*panstream.*", flag=~"saturated|universe_exceeded"} unless ignoring (flag) panstream_ratio{job=~".*panstream.*"}) == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.query }} has more users than it is sized for ({{ $labels.flag }})."
          runbook_url: docs/runbook.md#panstreamqueryoutgrown

      - alert: PanstreamBudgetExceeded
        expr: sum without (part) (panstream_epsilon_spent{job=~".*panstream.*"}) > panstream_epsilon_limit{job=~".*panstream.*"} + 1e-6
        labels: {severity: warning}
        annotations:
          summary: A window of {{ $labels.query }} has spent more than its epsilon.
          runbook_url: docs/runbook.md#panstreambudgetexceeded

      - alert: PanstreamBudgetOverdrawn
        expr: panstream_budget_spent_epsilon{job=~".*panstream.*"} > panstream_budget_limit_epsilon{job=~".*panstream.*"} + 1e-5
        labels: {severity: warning}
        annotations:
          summary: Some id has lost more in the last period than the budget allows.
          runbook_url: docs/runbook.md#panstreambudgetoverdrawn

      - alert: PanstreamWindowSkipped
        expr: increase(panstream_windows_skipped_total{job=~".*panstream.*"}[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: The budget had no room for a window. The log says from when it has.
          runbook_url: docs/runbook.md#panstreamwindowskipped

      # It ends a day after the window was marked.
      - alert: PanstreamLateData
        expr: max by (namespace, job, query) (panstream_window_late_ratio{job=~".*panstream.*"} unless panstream_window_late_ratio{job=~".*panstream.*"} offset 1d) > 0.01
        labels: {severity: warning}
        annotations:
          summary: Over 1% of the records of a window of {{ $labels.query }} came after its release.
          runbook_url: docs/runbook.md#panstreamlatedata
