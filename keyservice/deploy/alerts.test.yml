# For `promtool test rules`. Each case holds all the alerts that fire at that time.
rule_files: [alerts.yml]
tests:
  - name: the service is down only once its last replica is
    interval: 1m
    input_series:
      - {series: 'up{job="keyvouch",instance="a"}', values: 0x20}
      - {series: 'up{job="keyvouch",instance="b"}', values: 1x9 0x10}
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 9m
        exp_samples:
          - {labels: '{alertname="KeyvouchReplicaDown"}', value: 1}
      - expr: *firing
        eval_time: 13m
        exp_samples:
          - {labels: '{alertname="KeyvouchDown"}', value: 1}
          - {labels: '{alertname="KeyvouchReplicaDown"}', value: 1}

  - name: what all replicas report fires once, and a short lag not at all
    interval: 1m
    input_series:
      - {series: 'up{job="keyvouch"}', values: 1x20}
      - {series: 'keyvouch_halted_clusters{instance="a"}', values: 0x9 1x10}
      - {series: 'keyvouch_halted_clusters{instance="b"}', values: 0x9 1x10}
      - {series: 'keyvouch_oldest_unconfirmed_revocation_seconds', values: 0+60x20}
      - {series: 'keyvouch_nodes{state="current"}', values: 50x20}
      - {series: 'keyvouch_nodes{state="lagging"}', values: 3x5 0x14}
      - {series: 'keyvouch_nodes{state="stale"}', values: 1x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - expr: *firing
        eval_time: 16m
        exp_samples:
          - {labels: '{alertname="KeyvouchClusterHalted"}', value: 1}
          - {labels: '{alertname="KeyvouchNodesBehind"}', value: 1}
          - {labels: '{alertname="KeyvouchRevocationUnconfirmed"}', value: 1}

  - name: a certificate near its end, and failing requests
    interval: 1m
    input_series:
      - {series: 'up{job="keyvouch"}', values: 1x20}
      - {series: 'keyvouch_certificate_expiry_timestamp_seconds{certificate="own"}', values: 34560000x20}
      - {series: 'keyvouch_certificate_expiry_timestamp_seconds{certificate="given"}', values: 86400x20}
      - {series: 'keyvouch_requests_total{instance="a",status="200"}', values: 0+90x20}
      - {series: 'keyvouch_requests_total{instance="a",status="503"}', values: 0+10x20}
      - {series: 'keyvouch_requests_total{instance="b",status="200"}', values: 0+99x20}
      - {series: 'keyvouch_requests_total{instance="b",status="503"}', values: 0+1x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="KeyvouchCertificateExpiring"}', value: 1}
          - {labels: '{alertname="KeyvouchErrors"}', value: 1}

  - name: whatever would stop a revocation
    interval: 1m
    input_series:
      - {series: 'up{job="keyvouch"}', values: 1x20}
      - {series: 'keyvouch_database_up{instance="a"}', values: 1x20}
      - {series: 'keyvouch_database_writable{instance="a"}', values: 1x9 0x10}
      - {series: 'keyvouch_disk_free_bytes{instance="a"}', values: 1000000000x9 0x10}
      - {series: 'keyvouch_clock_behind_seconds{instance="a"}', values: 1x9 172800x10}
      - {series: 'keyvouch_audit_log_failing{instance="a"}', values: 0x9 1x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - expr: *firing
        eval_time: 16m
        exp_samples:
          - {labels: '{alertname="KeyvouchAuditLogFailing"}', value: 1}
          - {labels: '{alertname="KeyvouchClockBehind"}', value: 1}
          - {labels: '{alertname="KeyvouchDatabaseNotWritable"}', value: 1}
          - {labels: '{alertname="KeyvouchDiskLow"}', value: 1}

  - name: an identity provider that is wrong
    interval: 1m
    input_series:
      - {series: 'up{job="keyvouch"}', values: 1x20}
      - {series: 'keyvouch_database_up{instance="a"}', values: 1x20}
      - {series: 'keyvouch_sso_failing{instance="a"}', values: 0x9 1x10}
      - {series: 'keyvouch_sso_unconfirmed_refusals{instance="a"}', values: 0x9 12x10}
      - {series: 'keyvouch_sso_groups_unknown{instance="a"}', values: 0x9 2x10}
      - {series: 'keyvouch_requests_total{instance="a", route="/scim/v2/Users", status="409"}', values: 0x9 1x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - expr: *firing
        eval_time: 16m
        exp_samples:
          - {labels: '{alertname="KeyvouchGroupsUnknown"}', value: 1}
          - {labels: '{alertname="KeyvouchProviderFailing"}', value: 1}
          - {labels: '{alertname="KeyvouchRefusalsUnconfirmed"}', value: 1}
          - {labels: '{alertname="KeyvouchScimRefused"}', value: 1}
