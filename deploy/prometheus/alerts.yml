# These take `job` for a cluster and `instance` for a shard, whatever their values are.
groups:
  - name: embank
    rules:
      - record: job:embank_partitions:sum
        expr: sum by (job) (embank_partitions)

      # A series of calls begins with the first such call, which increase() does not see.
      - alert: EmbankRowsLost
        expr: |
          group by (job, instance) (
            embank_state{state="lost"} == 1
            or increase(embank_calls_total{code="DATA_LOSS"}[5m]) > 0
            or (embank_calls_total{code="DATA_LOSS"} unless embank_calls_total offset 5m)
          )
        labels: {severity: critical}
        annotations:
          summary: "Shard {{ $labels.instance }} has lost its rows. Run `embank restore`."

      # A cluster's partitions are a power of two. During a move some may be scraped twice.
      - alert: EmbankPartitionsMissing
        expr: |
          2 ^ floor(log2(max_over_time(job:embank_partitions:sum[1d])))
          - (job:embank_partitions:sum or 0 * count by (job) (up))
          > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "No shard of {{ $labels.job }} reports {{ $value }} of its partitions. Run `embank status`."

      - alert: EmbankShardDown
        expr: up == 0 and on (job, instance) last_over_time(embank_build_info[1d])
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Shard {{ $labels.instance }} cannot be scraped."

      - alert: EmbankShardStuck
        expr: embank_state{state=~"starting|forming|joining|loading|restoring|stopping"} == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Shard {{ $labels.instance }} has been {{ $labels.state }} for half an hour. Read its log."

      # Every member repeats the cluster's values, hence the maximum. Allow for the time to copy a shard.
      - alert: EmbankPartitionsUnprotected
        expr: max by (job) (embank_unprotected_partitions) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} has only one copy of {{ $value }} of its partitions. Run `embank status`."

      - alert: EmbankFailedOver
        expr: max by (job) (increase(embank_failovers_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Backups have taken over from a shard of {{ $labels.job }}. Find out why it went down."

      - alert: EmbankLacksRoom
        expr: max by (job) (embank_lacks_room) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} has no room for a copy that it needs. Add shards, or evict rows."

      - alert: EmbankStoreDown
        expr: count by (job) (embank_store_up == 0)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "etcd does not serve {{ $value }} of the shards of {{ $labels.job }}, and failover needs it."

      - alert: EmbankMemoryNearlyFull
        expr: embank_memory_used_bytes / embank_memory_limit_bytes > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Shard {{ $labels.instance }} is {{ $value | humanizePercentage }} full. Add shards, or evict rows."

      # FAILED_PRECONDITION is how a client learns of a move, and CANCELLED is the client's doing.
      - alert: EmbankCallsFailing
        expr: |
          sum by (job, instance) (rate(embank_calls_total{code!~"OK|FAILED_PRECONDITION|CANCELLED"}[5m]))
          / sum by (job, instance) (rate(embank_calls_total[5m]))
          > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Shard {{ $labels.instance }} fails {{ $value | humanizePercentage }} of its calls."

      - alert: EmbankCallsRefused
        expr: sum by (job) (rate(embank_calls_total{code=~"UNAUTHENTICATED|PERMISSION_DENIED"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A client keeps calling {{ $labels.job }} with a wrong token, or writing with the read-only one."

      - alert: EmbankSheddingCalls
        expr: sum by (job, instance, reason) (rate(embank_shed_calls_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Shard {{ $labels.instance }} keeps turning calls away, as {{ $labels.reason }}."

      # Not the updates of a group, which wait for its slowest rank.
      - alert: EmbankCallsSlow
        expr: |
          histogram_quantile(0.99, sum by (job, instance, le) (rate(embank_call_seconds_bucket{method=~"Lookup|Update"}[5m])))
          > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Shard {{ $labels.instance }} takes over half a second for one call in a hundred."

      - alert: EmbankMovesAbandoned
        expr: sum by (job) (increase(embank_moves_total{result="abandoned"}[15m])) > 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} keeps abandoning moves. No rows are lost; the coordinator's log has the cause."

      # One that lasts only days is due later: issuers renew it when a third of its time is left.
      - alert: EmbankCertificateExpiring
        expr: |
          embank_certificate_expiry_time_seconds - time()
          < clamp_max((embank_certificate_expiry_time_seconds - embank_certificate_start_time_seconds) / 4, 14 * 86400)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The certificate of shard {{ $labels.instance }} is about to expire, or has. Replace its files."

      # Allow for `--every`, if that is longer than a minute or so.
      - alert: EmbankMirrorStale
        expr: |
          min by (job, table) (embank_mirror_lag_seconds) > 300
          or (max by (job, table) (last_over_time(embank_mirror_lag_seconds[1h])) unless on (job, table) embank_mirror_lag_seconds)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The mirror of table {{ $labels.table }} is over five minutes behind, or has stopped. Read its log."
