# For `promtool test rules`. Each alert has a series that must fire it, and one that must not.
rule_files: [../docs/operations/alerts.yaml]
tests:
- interval: 1m
  input_series:
  - {series: 'labelcache_stale{cache="c", resource="refusing"}', values: 1x10}
  - {series: 'labelcache_stale{cache="c", resource="lenient"}', values: 0x10}
  - {series: 'labelcache_contact_age_seconds{cache="c", resource="lenient"}', values: 0+60x10}
  - {series: 'labelcache_synced{cache="c", resource="lenient"}', values: 1x10}
  - {series: 'labelcache_stale{cache="c", resource="quiet"}', values: 0x10}
  - {series: 'labelcache_contact_age_seconds{cache="c", resource="quiet"}', values: 44x10}
  - {series: 'labelcache_synced{cache="c", resource="quiet"}', values: 0 1x9}
  - {series: 'labelcache_synced{cache="c", resource="stuck"}', values: 0x10}
  - {series: 'labelcache_contact_age_seconds{cache="c", resource="stuck"}', values: 0+60x10}
  alert_rule_test:
  - eval_time: 9m
    alertname: LabelcacheStale
    exp_alerts:
    - exp_labels: {severity: critical, cache: c, resource: refusing}
      exp_annotations: {summary: refusing in c is out of contact; see labelcache_errors_total for why}
    - exp_labels: {severity: critical, cache: c, resource: lenient}
      exp_annotations: {summary: lenient in c is out of contact; see labelcache_errors_total for why}
  - {eval_time: 1m, alertname: LabelcacheNotSynced, exp_alerts: []}
  - eval_time: 3m
    alertname: LabelcacheNotSynced
    exp_alerts:
    - exp_labels: {severity: critical, cache: c, resource: stuck}
      exp_annotations: {summary: stuck in c has not finished its first sync}

- interval: 1m
  input_series:
  - {series: 'labelcache_relists_total{cache="c", resource="pods", reason="expired"}', values: 0+1x30}
  - {series: 'labelcache_relists_total{cache="c", resource="nodes", reason="periodic"}', values: 0+1x30}
  - {series: 'labelcache_relists_total{cache="c", resource="nodes", reason="expired"}', values: 0x10 2x20}
  alert_rule_test:
  - eval_time: 30m
    alertname: LabelcacheRelistingOften
    exp_alerts:
    - exp_labels: {severity: warning, cache: c, resource: pods}
      exp_annotations: {summary: pods in c is listed in full again and again}

- interval: 1m
  input_series:
  - {series: 'labelcache_query_duration_seconds_bucket{cache="c", resource="pods", operation="list", le="0.025"}', values: 0+90x20}
  - {series: 'labelcache_query_duration_seconds_bucket{cache="c", resource="pods", operation="list", le="0.1"}', values: 0+100x20}
  - {series: 'labelcache_query_duration_seconds_bucket{cache="c", resource="pods", operation="list", le="+Inf"}', values: 0+100x20}
  - {series: 'labelcache_query_duration_seconds_bucket{cache="c", resource="nodes", operation="list", le="0.025"}', values: 0+999x20}
  - {series: 'labelcache_query_duration_seconds_bucket{cache="c", resource="nodes", operation="list", le="0.1"}', values: 0+1000x20}
  - {series: 'labelcache_query_duration_seconds_bucket{cache="c", resource="nodes", operation="list", le="+Inf"}', values: 0+1000x20}
  alert_rule_test:
  - eval_time: 15m
    alertname: LabelcacheSlowQueries
    exp_alerts:
    - exp_labels: {severity: warning, cache: c, resource: pods}
      exp_annotations: {summary: p99 query time on pods in c is over 25 ms}

- interval: 1m
  input_series:
  - {series: 'labelcache_workqueue_depth{queue="growing"}', values: 100+20x20}
  - {series: 'labelcache_workqueue_depth{queue="draining"}', values: 5000-100x20}
  - {series: 'labelcache_workqueue_depth{queue="short"}', values: 0+1x20}
  alert_rule_test:
  - eval_time: 15m
    alertname: LabelcacheQueueBackingUp
    exp_alerts:
    - exp_labels: {severity: warning, queue: growing}
      exp_annotations: {summary: the queue growing holds over 100 keys and is not draining}
