# promtool test rules alerts-test.yml
rule_files: [alerts.yml]

tests:
  - name: a shard that knows it is lost, or answers DATA_LOSS even once
    interval: 1m
    input_series:
      - {series: 'embank_state{job="e", instance="a", state="lost"}', values: 0 0 1x5 0x20}
      - {series: 'embank_calls_total{job="e", instance="b", code="DATA_LOSS"}', values: _ _ 1x17 2x5}
      - {series: 'embank_state{job="e", instance="c", state="ready"}', values: 1x25}
    alert_rule_test:
      - {eval_time: 1m, alertname: EmbankRowsLost}
      - eval_time: 3m
        alertname: EmbankRowsLost
        exp_alerts:
          - exp_labels: {severity: critical, job: e, instance: a}
            exp_annotations: {summary: "Shard a has lost its rows. Run `embank restore`."}
          - &b-is-lost
            exp_labels: {severity: critical, job: e, instance: b}
            exp_annotations: {summary: "Shard b has lost its rows. Run `embank restore`."}
      - {eval_time: 15m, alertname: EmbankRowsLost}
      - {eval_time: 21m, alertname: EmbankRowsLost, exp_alerts: [*b-is-lost]}

  - name: a member that comes back blank, and a cluster of which no shard answers
    interval: 1m
    input_series:
      - {series: 'embank_partitions{job="blank", instance="a"}', values: 128x20}
      - {series: 'embank_partitions{job="blank", instance="b"}', values: 128 128 0x18}
      - {series: 'embank_partitions{job="down", instance="a"}', values: 256 256 stale}
      - {series: 'up{job="down", instance="a"}', values: 1 1 0x18}
    alert_rule_test:
      - {eval_time: 11m, alertname: EmbankPartitionsMissing}
      - eval_time: 13m
        alertname: EmbankPartitionsMissing
        exp_alerts:
          - exp_labels: {severity: critical, job: blank}
            exp_annotations: {summary: "No shard of blank reports 128 of its partitions. Run `embank status`."}
          - exp_labels: {severity: critical, job: down}
            exp_annotations: {summary: "No shard of down reports 256 of its partitions. Run `embank status`."}

  - name: no partition is missing after a drain, after an uninstall or before a cluster forms
    interval: 1m
    input_series:
      - {series: 'embank_partitions{job="drained", instance="a"}', values: 128 256x20}
      - {series: 'embank_partitions{job="drained", instance="b"}', values: 128 128 stale}
      - {series: 'embank_partitions{job="uninstalled", instance="a"}', values: 256 256 stale}
      - {series: 'up{job="uninstalled", instance="a"}', values: 1 1 stale}
      - {series: 'embank_partitions{job="new", instance="a"}', values: 0x20}
    alert_rule_test:
      - {eval_time: 20m, alertname: EmbankPartitionsMissing}

  - name: a shard that stays down, but neither a short restart nor another program
    interval: 1m
    input_series:
      - {series: 'up{job="e", instance="a"}', values: 1 0x20}
      - {series: 'embank_build_info{job="e", instance="a", version="1"}', values: 1 stale}
      - {series: 'up{job="e", instance="b"}', values: 1x5 0x2 1x10}
      - {series: 'embank_build_info{job="e", instance="b", version="1"}', values: 1x5 stale _ _ 1x10}
      - {series: 'up{job="other", instance="a"}', values: 1 0x20}
    alert_rule_test:
      - eval_time: 8m
        alertname: EmbankShardDown
        exp_alerts:
          - exp_labels: {severity: warning, job: e, instance: a}
            exp_annotations: {summary: "Shard a cannot be scraped."}

  - name: a restore that was cut short, but not a spare shard
    interval: 1m
    input_series:
      - {series: 'embank_state{job="e", instance="a", state="restoring"}', values: 1x40}
      - {series: 'embank_state{job="e", instance="b", state="restoring"}', values: 0x40}
      - {series: 'embank_state{job="e", instance="b", state="blank"}', values: 1x40}
    alert_rule_test:
      - {eval_time: 29m, alertname: EmbankShardStuck}
      - eval_time: 31m
        alertname: EmbankShardStuck
        exp_alerts:
          - exp_labels: {severity: warning, job: e, instance: a, state: restoring}
            exp_annotations: {summary: "Shard a has been restoring for half an hour. Read its log."}

  - name: memory
    interval: 1m
    input_series:
      - {series: 'embank_memory_used_bytes{job="e", instance="a"}', values: 95x20}
      - {series: 'embank_memory_limit_bytes{job="e", instance="a"}', values: 100x20}
      - {series: 'embank_memory_used_bytes{job="e", instance="b"}', values: 89x20}
      - {series: 'embank_memory_limit_bytes{job="e", instance="b"}', values: 100x20}
    alert_rule_test:
      - eval_time: 16m
        alertname: EmbankMemoryNearlyFull
        exp_alerts:
          - exp_labels: {severity: warning, job: e, instance: a}
            exp_annotations: {summary: "Shard a is 95% full. Add shards, or evict rows."}

  - name: failing calls, but not the redirections of a move
    interval: 1m
    input_series:
      - {series: 'embank_calls_total{job="e", instance="a", code="OK"}', values: 0+90x20}
      - {series: 'embank_calls_total{job="e", instance="a", code="RESOURCE_EXHAUSTED"}', values: 0+10x20}
      - {series: 'embank_calls_total{job="e", instance="b", code="OK"}', values: 0+50x20}
      - {series: 'embank_calls_total{job="e", instance="b", code="FAILED_PRECONDITION"}', values: 0+50x20}
      - {series: 'embank_calls_total{job="e", instance="b", code="UNAVAILABLE"}', values: 0+1x20}
    alert_rule_test:
      - eval_time: 15m
        alertname: EmbankCallsFailing
        exp_alerts:
          - exp_labels: {severity: warning, job: e, instance: a}
            exp_annotations: {summary: "Shard a fails 10% of its calls."}

  - name: a token that stays wrong, but not one mistake
    interval: 1m
    input_series:
      - {series: 'embank_calls_total{job="e", instance="a", code="UNAUTHENTICATED"}', values: 0+1x20}
      - {series: 'embank_calls_total{job="once", instance="a", code="PERMISSION_DENIED"}', values: 1x11 2x8}
    alert_rule_test:
      - eval_time: 15m
        alertname: EmbankCallsRefused
        exp_alerts:
          - exp_labels: {severity: warning, job: e}
            exp_annotations: {summary: "A client keeps calling e with a wrong token, or writing with the read-only one."}

  - name: shedding
    interval: 1m
    input_series:
      - {series: 'embank_shed_calls_total{job="e", instance="a", reason="busy"}', values: 0+5x20}
      - {series: 'embank_shed_calls_total{job="e", instance="a", reason="slow"}', values: 3x20}
    alert_rule_test:
      - eval_time: 15m
        alertname: EmbankSheddingCalls
        exp_alerts:
          - exp_labels: {severity: warning, job: e, instance: a, reason: busy}
            exp_annotations: {summary: "Shard a keeps turning calls away, as busy."}

  - name: slow lookups, but not a group that waits for a rank
    interval: 1m
    input_series:
      - {series: 'embank_call_seconds_bucket{job="e", instance="a", method="Lookup", le="0.1"}', values: 0+90x20}
      - {series: 'embank_call_seconds_bucket{job="e", instance="a", method="Lookup", le="1"}', values: 0+100x20}
      - {series: 'embank_call_seconds_bucket{job="e", instance="a", method="Lookup", le="+Inf"}', values: 0+100x20}
      - {series: 'embank_call_seconds_bucket{job="e", instance="b", method="Lookup", le="0.1"}', values: 0+100x20}
      - {series: 'embank_call_seconds_bucket{job="e", instance="b", method="Lookup", le="1"}', values: 0+100x20}
      - {series: 'embank_call_seconds_bucket{job="e", instance="b", method="Lookup", le="+Inf"}', values: 0+100x20}
      - {series: 'embank_call_seconds_bucket{job="e", instance="b", method="UpdateTogether", le="0.1"}', values: 0x20}
      - {series: 'embank_call_seconds_bucket{job="e", instance="b", method="UpdateTogether", le="1"}', values: 0+100x20}
      - {series: 'embank_call_seconds_bucket{job="e", instance="b", method="UpdateTogether", le="+Inf"}', values: 0+100x20}
    alert_rule_test:
      - eval_time: 15m
        alertname: EmbankCallsSlow
        exp_alerts:
          - exp_labels: {severity: warning, job: e, instance: a}
            exp_annotations: {summary: "Shard a takes over half a second for one call in a hundred."}

  - name: moves that keep being abandoned, but not one among many that succeed
    interval: 1m
    input_series:
      - {series: 'embank_moves_total{job="e", instance="a", result="abandoned"}', values: 0+1x20}
      - {series: 'embank_moves_total{job="once", instance="a", result="abandoned"}', values: 0x5 1x15}
      - {series: 'embank_moves_total{job="once", instance="a", result="sent"}', values: 0+10x20}
    alert_rule_test:
      - eval_time: 10m
        alertname: EmbankMovesAbandoned
        exp_alerts:
          - exp_labels: {severity: warning, job: e}
            exp_annotations: {summary: "e keeps abandoning moves. No rows are lost; the coordinator's log has the cause."}

  - name: a yearly certificate with 13 days left and a daily one with 5 hours, but not 15 days or 8 hours
    interval: 1m
    input_series:
      - {series: 'embank_certificate_expiry_time_seconds{job="e", instance="a"}', values: 1123200x20}
      - {series: 'embank_certificate_start_time_seconds{job="e", instance="a"}', values: -30412800x20}
      - {series: 'embank_certificate_expiry_time_seconds{job="e", instance="b"}', values: 18000x20}
      - {series: 'embank_certificate_start_time_seconds{job="e", instance="b"}', values: -68400x20}
      - {series: 'embank_certificate_expiry_time_seconds{job="e", instance="c"}', values: 1296000x20}
      - {series: 'embank_certificate_start_time_seconds{job="e", instance="c"}', values: -30240000x20}
      - {series: 'embank_certificate_expiry_time_seconds{job="e", instance="d"}', values: 28800x20}
      - {series: 'embank_certificate_start_time_seconds{job="e", instance="d"}', values: -57600x20}
    alert_rule_test:
      - eval_time: 15m
        alertname: EmbankCertificateExpiring
        exp_alerts:
          - exp_labels: {severity: warning, job: e, instance: a}
            exp_annotations: {summary: "The certificate of shard a is about to expire, or has. Replace its files."}
          - exp_labels: {severity: warning, job: e, instance: b}
            exp_annotations: {summary: "The certificate of shard b is about to expire, or has. Replace its files."}

  - name: a mirror that is behind and one that has stopped, but not one that another has taken over
    interval: 1m
    input_series:
      - {series: 'embank_mirror_lag_seconds{job="e", instance="a", table="behind"}', values: 0+60x20}
      - {series: 'embank_mirror_lag_seconds{job="e", instance="a", table="stopped"}', values: 1x3 stale}
      - {series: 'embank_mirror_lag_seconds{job="e", instance="a", table="fresh"}', values: 0+60x20}
      - {series: 'embank_mirror_lag_seconds{job="e", instance="b", table="fresh"}', values: 1x20}
    alert_rule_test:
      - eval_time: 15m
        alertname: EmbankMirrorStale
        exp_alerts:
          - exp_labels: {severity: warning, job: e, table: behind}
            exp_annotations: {summary: "The mirror of table behind is over five minutes behind, or has stopped. Read its log."}
          - exp_labels: {severity: warning, job: e, table: stopped}
            exp_annotations: {summary: "The mirror of table stopped is over five minutes behind, or has stopped. Read its log."}

  - name: a failover that stays unprotected for lack of room, and one that is made good
    interval: 1m
    input_series:
      - {series: 'embank_failovers_total{job="full", instance="a"}', values: 0 0 1x30}
      - {series: 'embank_failovers_total{job="full", instance="b"}', values: 0 0 1x30}
      - {series: 'embank_unprotected_partitions{job="full", instance="a"}', values: 0 0 40x30}
      - {series: 'embank_unprotected_partitions{job="full", instance="b"}', values: 0 0 40x30}
      - {series: 'embank_lacks_room{job="full", instance="a"}', values: 0 0 1x30}
      - {series: 'embank_lacks_room{job="full", instance="b"}', values: 0 0 1x30}
      - {series: 'embank_unprotected_partitions{job="healed", instance="a"}', values: 0 0 170 90 0x28}
      - {series: 'embank_lacks_room{job="healed", instance="a"}', values: 0 0 1 0x29}
    alert_rule_test:
      - eval_time: 3m
        alertname: EmbankFailedOver
        exp_alerts:
          - exp_labels: {severity: warning, job: full}
            exp_annotations: {summary: "Backups have taken over from a shard of full. Find out why it went down."}
      - {eval_time: 20m, alertname: EmbankFailedOver}
      - eval_time: 8m
        alertname: EmbankLacksRoom
        exp_alerts:
          - exp_labels: {severity: warning, job: full}
            exp_annotations: {summary: "full has no room for a copy that it needs. Add shards, or evict rows."}
      - {eval_time: 11m, alertname: EmbankPartitionsUnprotected}
      - eval_time: 13m
        alertname: EmbankPartitionsUnprotected
        exp_alerts:
          - exp_labels: {severity: warning, job: full}
            exp_annotations: {summary: "full has only one copy of 40 of its partitions. Run `embank status`."}

  - name: a shard that rejoins repeats old failovers, which are no news
    interval: 1m
    input_series:
      - {series: 'embank_failovers_total{job="e", instance="a"}', values: 3x10}
      - {series: 'embank_failovers_total{job="e", instance="b"}', values: 3 3 stale _ 3x6}
      - {series: 'embank_failovers_total{job="e", instance="c"}', values: _x4 3x6}
    alert_rule_test:
      - {eval_time: 8m, alertname: EmbankFailedOver}

  - name: a store that stays down, but not one that elects a leader
    interval: 1m
    input_series:
      - {series: 'embank_store_up{job="down", instance="a"}', values: 1 0x10}
      - {series: 'embank_store_up{job="down", instance="b"}', values: 1 0x10}
      - {series: 'embank_store_up{job="elects", instance="a"}', values: 1x3 0 1x6}
    alert_rule_test:
      - eval_time: 4m
        alertname: EmbankStoreDown
        exp_alerts:
          - exp_labels: {severity: critical, job: down}
            exp_annotations: {summary: "etcd does not serve 2 of the shards of down, and failover needs it."}
