# promtool test rules deploy/prometheus/tests.yml
# `0+5x60` is a counter that increases by 5 per minute for 60 minutes.
rule_files: [records.yml, alerts.yml]
evaluation_interval: 1m
group_eval_order: [demur-service, demur-predictions, demur-drift, demur-service-alerts, demur-model-alerts]

tests:
  - name: DemurDown fires for a replica that stays down, and not for a restart
    interval: 1m
    input_series:
      - {series: 'up{job="demur", instance="down"}', values: 1 0x10}
      - {series: 'up{job="demur", instance="restarted"}', values: 1x3 0 0 1x5}
    alert_rule_test:
      - alertname: DemurDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: demur, instance: down, severity: critical}
            exp_annotations: {summary: Prometheus cannot scrape down.}

  - name: DemurDown fires when there is no target
    interval: 1m
    input_series:
      - {series: 'up{job="other", instance="a"}', values: 1x10}
    alert_rule_test:
      - alertname: DemurDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: demur, severity: critical}
            exp_annotations: {summary: Prometheus cannot scrape any replica.}

  - name: error rates are fractions of the requests to all replicas
    interval: 1m
    input_series:
      - {series: 'demur_requests_total{model="unhealthy", instance="a", status="200"}', values: 0+65x20}
      - {series: 'demur_requests_total{model="unhealthy", instance="a", status="422"}', values: 0+20x20}
      - {series: 'demur_requests_total{model="unhealthy", instance="b", status="500"}', values: 0+5x20}
      - {series: 'demur_requests_total{model="unhealthy", instance="b", status="503"}', values: 0+10x20}
      - {series: 'demur_requests_total{model="healthy", instance="a", status="200"}', values: 0+1000x20}
      - {series: 'demur_requests_total{model="healthy", instance="b", status="422"}', values: 0+50x20}
      - {series: 'demur_requests_total{model="healthy", instance="b", status="500"}', values: 0+5x20}
      - {series: 'demur_requests_total{model="healthy", instance="b", status="503"}', values: 0+5x20}
      - {series: 'demur_requests_total{model="restarted", instance="a", status="200"}', values: 0+100x20}
      - {series: 'demur_requests_total{model="restarted", instance="a", status="503"}', values: 0x17 50x2}
      - {series: 'demur_requests_total{model="idle", instance="a", status="500"}', values: 7x20}
    alert_rule_test:
      - alertname: DemurErrors
        eval_time: 20m
        exp_alerts:
          - exp_labels: {model: unhealthy, severity: critical}
            exp_annotations: {summary: unhealthy fails 5% of requests.}
      - alertname: DemurShedding
        eval_time: 20m
        exp_alerts:
          - exp_labels: {model: unhealthy, severity: critical}
            exp_annotations: {summary: unhealthy rejects 10% of requests with status 503.}
      - alertname: DemurInvalidRequests
        eval_time: 20m
        exp_alerts:
          - exp_labels: {model: unhealthy, severity: warning}
            exp_annotations: {summary: unhealthy rejects 20% of requests as invalid.}

  - name: latency is the quantile of the requests to all replicas
    interval: 1m
    input_series:
      - {series: 'demur_request_duration_seconds_bucket{model="unhealthy", instance="a", le="1.0"}', values: 0+97x20}
      - {series: 'demur_request_duration_seconds_bucket{model="unhealthy", instance="a", le="2.5"}', values: 0+100x20}
      - {series: 'demur_request_duration_seconds_bucket{model="unhealthy", instance="a", le="+Inf"}', values: 0+100x20}
      - {series: 'demur_request_duration_seconds_bucket{model="healthy", instance="a", le="1.0"}', values: 0+1000x20}
      - {series: 'demur_request_duration_seconds_bucket{model="healthy", instance="a", le="2.5"}', values: 0+1000x20}
      - {series: 'demur_request_duration_seconds_bucket{model="healthy", instance="a", le="+Inf"}', values: 0+1000x20}
      - {series: 'demur_request_duration_seconds_bucket{model="healthy", instance="b", le="1.0"}', values: 0x20}
      - {series: 'demur_request_duration_seconds_bucket{model="healthy", instance="b", le="2.5"}', values: 0+2x20}
      - {series: 'demur_request_duration_seconds_bucket{model="healthy", instance="b", le="+Inf"}', values: 0+2x20}
    alert_rule_test:
      - alertname: DemurSlow
        eval_time: 20m
        exp_alerts:
          - exp_labels: {model: unhealthy, severity: warning}
            exp_annotations: {summary: unhealthy has a p99 latency above 1 second.}

  - name: a rejected reload fires for one hour, and a successful reload does not fire
    interval: 1m
    input_series:
      - {series: 'demur_reloads_total{model="m", instance="a", outcome="rejected"}', values: 0x4 1x70}
      - {series: 'demur_reloads_total{model="m", instance="b", outcome="swapped"}', values: 0x4 1x70}
    alert_rule_test:
      - alertname: DemurReloadRejected
        eval_time: 6m
        exp_alerts:
          - exp_labels: {model: m, instance: a, severity: warning}
            exp_annotations: {summary: a rejected a reload of m.}
      - {alertname: DemurReloadRejected, eval_time: 70m, exp_alerts: []}

  - name: versions may differ only during a rollout
    interval: 1m
    input_series:
      - {series: 'demur_model_info{model="unhealthy", instance="a", version="old"}', values: 1x40}
      - {series: 'demur_model_info{model="unhealthy", instance="b", version="new"}', values: 1x40}
      - {series: 'demur_model_info{model="healthy", instance="a", version="new"}', values: 1x40}
      - {series: 'demur_model_info{model="healthy", instance="b", version="new"}', values: 1x40}
    alert_rule_test:
      - {alertname: DemurMixedVersions, eval_time: 20m, exp_alerts: []}
      - alertname: DemurMixedVersions
        eval_time: 35m
        exp_alerts:
          - exp_labels: {model: unhealthy, severity: warning}
            exp_annotations: {summary: Replicas serve 2 versions of unhealthy.}

  - name: the referral rate must exceed the held-out rate by a margin, on enough rows
    interval: 1m
    input_series:
      - {series: 'demur_predictions_total{model="unhealthy", instance="a", decision="accept"}', values: 0+60x60}
      - {series: 'demur_predictions_total{model="unhealthy", instance="b", decision="refer"}', values: 0+40x60}
      - {series: 'demur_reference_referral_share{model="unhealthy", instance="a"}', values: 0.2x60}
      - {series: 'demur_reference_referral_share{model="unhealthy", instance="b"}', values: 0.2x60}
      - {series: 'demur_predictions_total{model="small_sample", instance="a", decision="accept"}', values: 0x9 12x50}
      - {series: 'demur_predictions_total{model="small_sample", instance="a", decision="refer"}', values: 0x9 18x50}
      - {series: 'demur_reference_referral_share{model="small_sample", instance="a"}', values: 0.2x60}
      - {series: 'demur_predictions_total{model="negligible", instance="a", decision="accept"}', values: 0+75000x60}
      - {series: 'demur_predictions_total{model="negligible", instance="a", decision="refer"}', values: 0+25000x60}
      - {series: 'demur_reference_referral_share{model="negligible", instance="a"}', values: 0.2x60}
    alert_rule_test:
      - alertname: DemurReferralRateHigh
        eval_time: 1h
        exp_alerts:
          - exp_labels: {model: unhealthy, severity: warning}
            exp_annotations: {summary: "unhealthy refers 40% of rows, significantly above its reference rate."}

  - name: expected error counts accepted rows only, against the model's own target
    interval: 1m
    input_series:
      - {series: 'demur_predictions_total{model="unhealthy", instance="a", decision="accept"}', values: 0+50x60}
      - {series: 'demur_predictions_total{model="unhealthy", instance="b", decision="accept"}', values: 0+50x60}
      - {series: 'demur_expected_errors_total{model="unhealthy", instance="a", decision="accept"}', values: 0+4x60}
      - {series: 'demur_expected_errors_total{model="unhealthy", instance="b", decision="accept"}', values: 0+6x60}
      - {series: 'demur_max_error{model="unhealthy", instance="a"}', values: 0.05x60}
      - {series: 'demur_max_error{model="unhealthy", instance="b"}', values: 0.05x60}
      - {series: 'demur_predictions_total{model="small_sample", instance="a", decision="accept"}', values: 0+1x60}
      - {series: 'demur_expected_errors_total{model="small_sample", instance="a", decision="accept"}', values: 0+0.1x60}
      - {series: 'demur_max_error{model="small_sample", instance="a"}', values: 0.05x60}
      - {series: 'demur_predictions_total{model="negligible", instance="a", decision="accept"}', values: 0+100000x60}
      - {series: 'demur_expected_errors_total{model="negligible", instance="a", decision="accept"}', values: 0+5500x60}
      - {series: 'demur_expected_errors_total{model="negligible", instance="a", decision="refer"}', values: 0+9000x60}
      - {series: 'demur_max_error{model="negligible", instance="a"}', values: 0.05x60}
    alert_rule_test:
      - alertname: DemurExpectedErrorHigh
        eval_time: 1h
        exp_alerts:
          - exp_labels: {model: unhealthy, severity: warning}
            exp_annotations: {summary: unhealthy has an expected error rate of 10% on accepted rows.}

  - name: high-novelty rows must be three times as frequent as in training, on enough rows
    interval: 1m
    input_series:
      - {series: 'demur_predictions_total{model="unhealthy", decision="accept"}', values: 0+100x60}
      - {series: 'demur_novelty_count{model="unhealthy"}', values: 0+100x60}
      - {series: 'demur_novelty_bucket{model="unhealthy", le="0.95"}', values: 0+70x60}
      - {series: 'demur_predictions_total{model="small_sample", decision="accept"}', values: 0+1x60}
      - {series: 'demur_novelty_count{model="small_sample"}', values: 0+1x60}
      - {series: 'demur_novelty_bucket{model="small_sample", le="0.95"}', values: 0+0.7x60}
      - {series: 'demur_predictions_total{model="negligible", decision="accept"}', values: 0+100000x60}
      - {series: 'demur_novelty_count{model="negligible"}', values: 0+100000x60}
      - {series: 'demur_novelty_bucket{model="negligible", le="0.95"}', values: 0+90000x60}
    alert_rule_test:
      - alertname: DemurNoveltyHigh
        eval_time: 1h
        exp_alerts:
          - exp_labels: {model: unhealthy, severity: warning}
            exp_annotations: {summary: "unhealthy has novelty above 0.95 for 30% of rows; 5% is expected."}

  - name: a model without a held-out referral rate is compared with its own history
    interval: 5m
    input_series:
      - {series: 'demur_predictions_total{model="steady", decision="accept"}', values: 0+500x36}
      - {series: 'demur_predictions_total{model="steady", decision="refer"}', values: 0+500x36}
      - {series: 'demur_predictions_total{model="unhealthy", decision="accept"}', values: 0+900x24 22100+500x11}
      - {series: 'demur_predictions_total{model="unhealthy", decision="refer"}', values: 0+100x24 2900+500x11}
    alert_rule_test:
      - {alertname: DemurReferralRateHigh, eval_time: 2h, exp_alerts: []}
      - alertname: DemurReferralRateHigh
        eval_time: 3h
        exp_alerts:
          - exp_labels: {model: unhealthy, severity: warning}
            exp_annotations: {summary: "unhealthy refers 50% of rows, significantly above its reference rate."}

  - name: the mean interval width must exceed the held-out mean by a margin, on enough rows
    interval: 1m
    input_series:
      - {series: 'demur_predictions_total{model="unhealthy", decision="accept"}', values: 0+100x60}
      - {series: 'demur_prediction_interval_width_count{model="unhealthy"}', values: 0+100x60}
      - {series: 'demur_prediction_interval_width_sum{model="unhealthy"}', values: 0+2000x60}
      - {series: 'demur_reference_interval_width{model="unhealthy"}', values: 10x60}
      - {series: 'demur_predictions_total{model="small_sample", decision="accept"}', values: 0+2x60}
      - {series: 'demur_prediction_interval_width_count{model="small_sample"}', values: 0+2x60}
      - {series: 'demur_prediction_interval_width_sum{model="small_sample"}', values: 0+40x60}
      - {series: 'demur_reference_interval_width{model="small_sample"}', values: 10x60}
      - {series: 'demur_predictions_total{model="negligible", decision="accept"}', values: 0+1000x60}
      - {series: 'demur_prediction_interval_width_count{model="negligible"}', values: 0+1000x60}
      - {series: 'demur_prediction_interval_width_sum{model="negligible"}', values: 0+12000x60}
      - {series: 'demur_reference_interval_width{model="negligible"}', values: 10x60}
    alert_rule_test:
      - alertname: DemurIntervalWidthHigh
        eval_time: 1h
        exp_alerts:
          - exp_labels: {model: unhealthy, severity: warning}
            exp_annotations: {summary: unhealthy has prediction intervals 2 times as wide as on held-out rows.}

  - name: drift fires for the shifted column, and not for a small serving or training sample or a negligible shift
    interval: 1m
    input_series:
      - {series: 'demur_column_values_total{model="m", column="shifted", bin="0"}', values: 0+70x60}
      - {series: 'demur_column_values_total{model="m", column="shifted", bin="1"}', values: 0+30x60}
      - {series: 'demur_reference_rows{model="m"}', values: 100000x120}
      - {series: 'demur_column_reference_share{model="m", column="shifted", bin="0"}', values: 0.5x60}
      - {series: 'demur_column_reference_share{model="m", column="shifted", bin="1"}', values: 0.5x60}
      - {series: 'demur_column_values_total{model="m", column="stable", bin="0"}', values: 0+70x60}
      - {series: 'demur_column_values_total{model="m", column="stable", bin="1"}', values: 0+30x60}
      - {series: 'demur_column_reference_share{model="m", column="stable", bin="0"}', values: 0.7x60}
      - {series: 'demur_column_reference_share{model="m", column="stable", bin="1"}', values: 0.3x60}
      - {series: 'demur_column_values_total{model="small_sample", column="c", bin="0"}', values: 0+0.7x60}
      - {series: 'demur_column_values_total{model="small_sample", column="c", bin="1"}', values: 0+0.3x60}
      - {series: 'demur_reference_rows{model="small_sample"}', values: 100000x120}
      - {series: 'demur_column_reference_share{model="small_sample", column="c", bin="0"}', values: 0.5x60}
      - {series: 'demur_column_reference_share{model="small_sample", column="c", bin="1"}', values: 0.5x60}
      - {series: 'demur_column_values_total{model="negligible", column="c", bin="0"}', values: 0+550000x60}
      - {series: 'demur_column_values_total{model="negligible", column="c", bin="1"}', values: 0+450000x60}
      - {series: 'demur_reference_rows{model="negligible"}', values: 100000x120}
      - {series: 'demur_column_reference_share{model="negligible", column="c", bin="0"}', values: 0.5x60}
      - {series: 'demur_column_reference_share{model="negligible", column="c", bin="1"}', values: 0.5x60}
      - {series: 'demur_column_values_total{model="small_reference", column="c", bin="0"}', values: 0+650x60}
      - {series: 'demur_column_values_total{model="small_reference", column="c", bin="1"}', values: 0+350x60}
      - {series: 'demur_column_reference_share{model="small_reference", column="c", bin="0"}', values: 0.5x60}
      - {series: 'demur_column_reference_share{model="small_reference", column="c", bin="1"}', values: 0.5x60}
      - {series: 'demur_reference_rows{model="small_reference"}', values: 60x60}
    alert_rule_test:
      - alertname: DemurColumnDrift
        eval_time: 1h
        exp_alerts:
          - exp_labels: {model: m, column: shifted, severity: warning}
            exp_annotations: {summary: "m: column shifted has drifted (total variation distance 20%)."}

  - name: drift aggregates replicas, including restarted and terminated ones
    interval: 1m
    input_series:
      # Each replica of `split` differs from the training distribution, but their sum matches it.
      - {series: 'demur_column_values_total{model="split", instance="a", column="c", bin="0"}', values: 0+90x60}
      - {series: 'demur_column_values_total{model="split", instance="a", column="c", bin="1"}', values: 0+10x60}
      - {series: 'demur_column_values_total{model="split", instance="b", column="c", bin="0"}', values: 0+10x60}
      - {series: 'demur_column_values_total{model="split", instance="b", column="c", bin="1"}', values: 0+90x60}
      - {series: 'demur_reference_rows{model="split"}', values: 100000x120}
      - {series: 'demur_column_reference_share{model="split", instance="a", column="c", bin="0"}', values: 0.5x60}
      - {series: 'demur_column_reference_share{model="split", instance="a", column="c", bin="1"}', values: 0.5x60}
      - {series: 'demur_column_reference_share{model="split", instance="b", column="c", bin="0"}', values: 0.5x60}
      - {series: 'demur_column_reference_share{model="split", instance="b", column="c", bin="1"}', values: 0.5x60}
      - {series: 'demur_column_values_total{model="m", instance="terminated", column="c", bin="0"}', values: 0+70x30 stale}
      - {series: 'demur_column_values_total{model="m", instance="terminated", column="c", bin="1"}', values: 0+30x30 stale}
      - {series: 'demur_column_values_total{model="m", instance="b", column="c", bin="0"}', values: 0+70x29 0+70x30}
      - {series: 'demur_column_values_total{model="m", instance="b", column="c", bin="1"}', values: 0+30x29 0+30x30}
      - {series: 'demur_reference_rows{model="m"}', values: 100000x120}
      - {series: 'demur_column_reference_share{model="m", instance="terminated", column="c", bin="0"}', values: 0.5x30 stale}
      - {series: 'demur_column_reference_share{model="m", instance="terminated", column="c", bin="1"}', values: 0.5x30 stale}
      - {series: 'demur_column_reference_share{model="m", instance="b", column="c", bin="0"}', values: 0.5x60}
      - {series: 'demur_column_reference_share{model="m", instance="b", column="c", bin="1"}', values: 0.5x60}
    alert_rule_test:
      - alertname: DemurColumnDrift
        eval_time: 1h
        exp_alerts:
          - exp_labels: {model: m, column: c, severity: warning}
            exp_annotations: {summary: "m: column c has drifted (total variation distance 20%)."}

  - name: drift is suspended for one hour after a new model changes the bins
    interval: 1m
    input_series:
      - {series: 'demur_column_values_total{model="m", column="c", bin="0"}', values: 0+90x40 3620+20x79}
      - {series: 'demur_column_values_total{model="m", column="c", bin="1"}', values: 0+10x40 480+80x79}
      - {series: 'demur_reference_rows{model="m"}', values: 100000x120}
      - {series: 'demur_column_reference_share{model="m", column="c", bin="0"}', values: 0.9x40 0.5x79}
      - {series: 'demur_column_reference_share{model="m", column="c", bin="1"}', values: 0.1x40 0.5x79}
    alert_rule_test:
      - {alertname: DemurColumnDrift, eval_time: 53m, exp_alerts: []}
      - alertname: DemurColumnDrift
        eval_time: 2h
        exp_alerts:
          - exp_labels: {model: m, column: c, severity: warning}
            exp_annotations: {summary: "m: column c has drifted (total variation distance 30%)."}
