# Example Prometheus rules, for replicas that are scraped as the job "keyvouch". Every replica
# reports the same fleet, hence the `max`. docs/guide/monitor.md says what to do about each.
groups:
  - name: keyvouch
    rules:
      - alert: KeyvouchDown
        expr: absent(up{job="keyvouch"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica answers, so no revocation reaches a node.
      - alert: KeyvouchReplicaDown
        expr: up{job="keyvouch"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
      - alert: KeyvouchDatabaseDown
        expr: keyvouch_database_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has no database, or only a standby or a read-only one, and signs nothing."
      - alert: KeyvouchDatabaseNotWritable
        expr: keyvouch_database_writable == 0 and keyvouch_database_up == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The database of {{ $labels.instance }} takes no writes, or its disk is full. /readyz says which."
      - alert: KeyvouchDiskLow
        expr: keyvouch_disk_free_bytes < 256 * 1024 * 1024
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.instance }} is nearly full."
      - alert: KeyvouchClockBehind
        expr: keyvouch_clock_behind_seconds > 60
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The clock of {{ $labels.instance }} is behind a time that the service has already seen."
      - alert: KeyvouchAuditLogFailing
        expr: keyvouch_audit_log_failing == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot write its audit log, so a restore would lose changes."
      - alert: KeyvouchClusterHalted
        expr: max(keyvouch_halted_clusters) > 0
        labels: {severity: critical}
        annotations:
          summary: The database was rolled back. See `keyvouch cluster resume`.
      - alert: KeyvouchKeysSuperseded
        expr: keyvouch_keys_superseded == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} signs nothing until it gets the new keys/keyring.json."
      - alert: KeyvouchRevocationUnconfirmed
        expr: max(keyvouch_oldest_unconfirmed_revocation_seconds) > 600
        labels: {severity: critical}
        annotations:
          summary: A revoked key may still work on some node. See `keyvouch revocation list`.
      - alert: KeyvouchWebhookFailing
        expr: max(keyvouch_webhooks_failing) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A webhook's receiver is not getting events. See `keyvouch webhook list`.
      - alert: KeyvouchProviderFailing
        expr: max(keyvouch_sso_failing) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Asking the identity provider fails, so leavers may go unnoticed. See `keyvouch sso show`.
      - alert: KeyvouchRefusalsUnconfirmed
        expr: max(keyvouch_sso_unconfirmed_refusals) > 0
        labels: {severity: critical}
        annotations:
          summary: "The identity provider objects to {{ $value }} people, who keep their access. See `keyvouch sso show`."
      - alert: KeyvouchGroupsUnknown
        expr: max(keyvouch_sso_groups_unknown) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The identity provider withholds the groups of {{ $value }} people. See `keyvouch sso show`."
      - alert: KeyvouchScimRefused
        expr: sum(increase(keyvouch_requests_total{route=~"/scim/.*", status=~"400|401|403|409"}[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: SCIM requests were refused, so a leaver may be unnoticed. See the log of the service or of the provider.
      - alert: KeyvouchNodesBehind
        expr: max by (state) (keyvouch_nodes{state=~"lagging|stale|expired"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} nodes are {{ $labels.state }}. See `keyvouch node list`."
      - alert: KeyvouchStrayKeys
        expr: max(keyvouch_strays) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: sshd reads keys beside the helper's. See `keyvouch drift`.
      - alert: KeyvouchCertificateExpiring
        expr: keyvouch_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.certificate }} certificate of {{ $labels.instance }} expires within 14 days."
      - alert: KeyvouchErrors
        expr: |
          sum by (instance) (rate(keyvouch_requests_total{status=~"5.."}[5m]))
            / sum by (instance) (rate(keyvouch_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} fails more than 5% of its requests."
      - alert: KeyvouchSlowSyncs
        expr: |
          histogram_quantile(0.99, sum by (instance, le)
            (rate(keyvouch_request_duration_seconds_bucket{route="/v1/node/sync"}[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is slow enough for lookups to fall back on their caches."
