groups:
- name: labelcache
  rules:
  - alert: LabelcacheStale
    # The age also catches a cache that keeps serving because max_staleness is None.
    expr: labelcache_stale == 1 or (labelcache_contact_age_seconds > 300 and labelcache_synced == 1)
    for: 1m
    labels: {severity: critical}
    annotations:
      summary: "{{ $labels.resource }} in {{ $labels.cache }} is out of contact; see labelcache_errors_total for why"

  - alert: LabelcacheNotSynced
    expr: labelcache_synced == 0
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: "{{ $labels.resource }} in {{ $labels.cache }} has not finished its first sync"

  - alert: LabelcacheRelistingOften
    expr: sum without (reason) (increase(labelcache_relists_total{reason!~"initial|periodic"}[30m])) > 10
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.resource }} in {{ $labels.cache }} is listed in full again and again"

  - alert: LabelcacheSlowQueries
    expr: histogram_quantile(0.99, sum without (operation) (rate(labelcache_query_duration_seconds_bucket[5m]))) > 0.025
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "p99 query time on {{ $labels.resource }} in {{ $labels.cache }} is over 25 ms"

  - alert: LabelcacheQueueBackingUp
    expr: labelcache_workqueue_depth > 100 and deriv(labelcache_workqueue_depth[5m]) >= 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "the queue {{ $labels.queue }} holds over 100 keys and is not draining"
