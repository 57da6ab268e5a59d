# docs/monitoring.md describes the response to each alert.
groups:
  - name: demur-service-alerts
    rules:
      - alert: DemurDown
        expr: up{job="demur"} == 0 or absent(up{job="demur"})
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: 'Prometheus cannot scrape {{ or $labels.instance "any replica" }}.'
      - alert: DemurErrors
        expr: sum by (model) (model_status:demur_requests:share5m{status="500"}) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} fails {{ $value | humanizePercentage }} of requests."
      - alert: DemurShedding
        expr: sum by (model) (model_status:demur_requests:share5m{status="503"}) > 0.01
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} rejects {{ $value | humanizePercentage }} of requests with status 503."
      - alert: DemurSlow
        expr: model:demur_request_duration_seconds:p99_5m > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} has a p99 latency above 1 second."
      - alert: DemurInvalidRequests
        expr: sum by (model) (model_status:demur_requests:share5m{status=~"400|413|422"}) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} rejects {{ $value | humanizePercentage }} of requests as invalid."
      - alert: DemurReloadRejected
        expr: sum by (model, instance) (increase(demur_reloads_total{outcome="rejected"}[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} rejected a reload of {{ $labels.model }}."
      - alert: DemurMixedVersions
        expr: count by (model) (count by (model, version) (demur_model_info)) > 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Replicas serve {{ $value }} versions of {{ $labels.model }}."

  # Each count is reduced by four standard errors, 4 * sqrt(count), so that a small sample cannot fire an alert.
  # Each threshold has a margin, so that a negligible difference in a large sample cannot either.
  - name: demur-model-alerts
    rules:
      - alert: DemurReferralRateHigh
        expr: |
          model:demur_referred:increase1h / model:demur_predictions:increase1h
          and model:demur_referred:increase1h - 4 * sqrt(model:demur_referred:increase1h)
            > (1.25 * model:demur_reference_referral_share:max + 0.02) * model:demur_predictions:increase1h
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} refers {{ $value | humanizePercentage }} of rows, significantly above its reference rate."
      - alert: DemurExpectedErrorHigh
        expr: |
          model:demur_accepted_expected_errors:increase1h / model:demur_accepted:increase1h
          and model:demur_accepted_expected_errors:increase1h - 4 * sqrt(model:demur_accepted_expected_errors:increase1h)
            > 1.25 * max by (model) (demur_max_error) * model:demur_accepted:increase1h
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} has an expected error rate of {{ $value | humanizePercentage }} on accepted rows."
      - alert: DemurNoveltyHigh
        expr: |
          model:demur_unusual:increase1h / model:demur_predictions:increase1h
          and model:demur_unusual:increase1h - 4 * sqrt(model:demur_unusual:increase1h)
            > 0.15 * model:demur_predictions:increase1h
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} has novelty above 0.95 for {{ $value | humanizePercentage }} of rows; 5% is expected."
      # Widths are skewed, so the mean of a few rows is unreliable.
      - alert: DemurIntervalWidthHigh
        expr: |
          model:demur_prediction_interval_width:mean1h / max by (model) (demur_reference_interval_width) > 1.5
          and model:demur_predictions:increase1h >= 500
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} has prediction intervals {{ $value | humanize }} times as wide as on held-out rows."
      - alert: DemurColumnDrift
        expr: column:demur_drift:distance1h > column:demur_drift:limit1h
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }}: column {{ $labels.column }} has drifted (total variation distance {{ $value | humanizePercentage }})."
