# Counts are summed over replicas before a ratio or quantile is computed, which weights replicas by their traffic.
groups:
  - name: demur-service
    rules:
      - record: model_status:demur_requests:rate5m
        expr: sum by (model, status) (rate(demur_requests_total[5m]))
      - record: model_status:demur_requests:share5m
        expr: |
          model_status:demur_requests:rate5m
          / on (model) group_left () (sum by (model) (model_status:demur_requests:rate5m) > 0)
      - record: model:demur_request_duration_seconds:p99_5m
        expr: histogram_quantile(0.99, sum by (model, le) (rate(demur_request_duration_seconds_bucket[5m])))

  - name: demur-predictions
    rules:
      - record: model_decision:demur_predictions:increase1h
        expr: sum by (model, decision) (increase(demur_predictions_total[1h]))
      - record: model:demur_predictions:increase1h
        expr: sum by (model) (model_decision:demur_predictions:increase1h)
      - record: model:demur_referred:increase1h
        expr: sum by (model) (model_decision:demur_predictions:increase1h{decision="refer"})
      - record: model:demur_accepted:increase1h
        expr: sum by (model) (model_decision:demur_predictions:increase1h{decision="accept"})
      # The held-out referral rate. A model that exports none is compared with the day before the last hour.
      - record: model:demur_reference_referral_share:max
        expr: |
          max by (model) (demur_reference_referral_share)
          or sum by (model) (increase(demur_predictions_total{decision="refer"}[1d] offset 1h))
            / (sum by (model) (increase(demur_predictions_total[1d] offset 1h)) >= 1000)
      - record: model:demur_prediction_interval_width:mean1h
        expr: |
          sum by (model) (increase(demur_prediction_interval_width_sum[1h]))
          / (sum by (model) (increase(demur_prediction_interval_width_count[1h])) > 0)
      - record: model:demur_accepted_expected_errors:increase1h
        expr: sum by (model) (increase(demur_expected_errors_total{decision="accept"}[1h]))
      # Rows with novelty above 0.95. By the definition of novelty, that is 5% of held-out rows.
      - record: model:demur_unusual:increase1h
        expr: |
          sum by (model) (increase(demur_novelty_count[1h]))
          - sum by (model) (increase(demur_novelty_bucket{le="0.95"}[1h]))

  - name: demur-drift
    rules:
      # A new model has different bins, so a replica is excluded while its window contains counts from both models.
      - record: instance_bin:demur_column_values:increase1h
        expr: |
          increase(demur_column_values_total[1h])
          unless ignoring (bin) (sum without (bin) (changes(demur_column_reference_share[1h])) > 0)
      - record: column:demur_column_values:increase1h
        expr: sum by (model, column) (instance_bin:demur_column_values:increase1h) > 0
      # The total variation distance from the training distribution. Each replica is compared with its own reference,
      # because versions may differ, and the signed differences are summed before taking the absolute value.
      - record: column:demur_drift:distance1h
        expr: |
          sum by (model, column) (abs(sum by (model, column, bin) (
            instance_bin:demur_column_values:increase1h
            - last_over_time(demur_column_reference_share[1h])
              * ignoring (bin) group_left () sum without (bin) (instance_bin:demur_column_values:increase1h)
          ))) / 2 / column:demur_column_values:increase1h
      - record: column:demur_column_bins:count
        expr: count by (model, column) (count by (model, column, bin) (instance_bin:demur_column_values:increase1h))
      # The distance that sampling noise exceeds, in any column of the model, in at most 1% of one-hour windows:
      # Hoeffding's inequality with a union bound over the 2^bins subsets of bins. The training rows are also a sample.
      # In a large sample any difference is significant, so the limit is at least 0.1.
      - record: column:demur_drift:limit1h
        expr: |
          clamp_min(sqrt(
            ln(
              2 ^ column:demur_column_bins:count
              * on (model) group_left () count by (model) (column:demur_column_bins:count) / 0.01
            ) / 2 * (
              1 / column:demur_column_values:increase1h
              + on (model) group_left () 1 / min by (model) (last_over_time(demur_reference_rows[1h]))
            )
          ), 0.1)
