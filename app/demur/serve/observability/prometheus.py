"""Conversion of the stored metric arrays to Prometheus metric families."""

from collections.abc import Iterator, Sequence
from itertools import product

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from demur.predictor import Predictor
from demur.serve.observability.histograms import get_histograms
from demur.serve.observability.metric_store import (
    ROUTES,
    STATUSES,
    UNATTRIBUTED_STATUSES,
    MetricArrays,
    get_counter_labels,
)

COUNTER_DESCRIPTIONS = {
    "requests": "Prediction requests.",
    "predictions": "Rows predicted.",
    "referrals": "Rows referred, counted once per reason code.",
    "expected_errors": "Sum of each row's probability of a wrong label, or of a miss by more than the tolerance.",
    "reloads": "Model replacements detected by --watch, counted once per worker.",
}


class SnapshotCollector(Collector):
    """Exposes one snapshot per model: its predictor and its metric arrays.

    Args:
        server_arrays: The arrays of `ServerMetricStore`.
    """

    def __init__(self, snapshots: Sequence[tuple[Predictor, MetricArrays]], server_arrays: MetricArrays) -> None:
        self._snapshots, self._server_arrays = snapshots, server_arrays

    def collect(self) -> Iterator[Metric]:
        counters = {name: self._build_counter(name) for name in COUNTER_DESCRIPTIONS}
        for (route_index, route), status in product(enumerate(ROUTES), UNATTRIBUTED_STATUSES):
            count = self._server_arrays["requests"][route_index, STATUSES.index(status)]
            counters["requests"].add_metric(["", route, str(status)], count)
        yield from counters.values()
        yield from self._build_histograms()
        yield from self._build_column_metrics()
        yield from self._build_model_gauges()

    def _build_counter(self, name: str) -> CounterMetricFamily:
        label_names = ["model", *get_counter_labels(self._snapshots[0][0])[name]]
        family = CounterMetricFamily(f"demur_{name}", COUNTER_DESCRIPTIONS[name], labels=label_names)
        for predictor, arrays in self._snapshots:
            if name == "expected_errors" and not predictor.task.defines_errors:
                continue
            # Zeros are exposed too: rate() misses the first increment of a series that starts at 1.
            label_combinations = product(*get_counter_labels(predictor)[name].values())
            for label_values, count in zip(label_combinations, arrays[name].flat, strict=True):
                family.add_metric([predictor.name, *map(str, label_values)], count)
        return family

    def _build_histograms(self) -> list[Metric]:
        # HistogramMetricFamily omits the sum and the count if a bound is negative, and means are computed from them.
        families: dict[str, Metric] = {}
        for predictor, arrays in self._snapshots:
            for name, (description, bounds) in get_histograms(predictor.schema.task).items():
                family = families.setdefault(name, Metric(f"demur_{name}", description, "histogram"))
                labels, counts = {"model": predictor.name}, arrays[name][:-1].cumsum()
                for bound, count in zip([*(str(float(bound)) for bound in bounds), "+Inf"], counts, strict=True):
                    family.add_sample(f"{family.name}_bucket", labels | {"le": bound}, count)
                family.add_sample(f"{family.name}_count", labels, counts[-1])
                family.add_sample(f"{family.name}_sum", labels, arrays[name][-1])
        return list(families.values())

    def _build_column_metrics(self) -> list[Metric]:
        labels = ["model", "column", "bin"]
        counts = CounterMetricFamily("demur_column_values", "Input values in each bin of a column.", labels=labels)
        fractions = GaugeMetricFamily("demur_column_reference_share", "Each bin's fraction in training.", labels=labels)
        for predictor, arrays in self._snapshots:
            columns = zip(predictor.schema.columns, predictor.manifest.profiles, arrays["column_values"], strict=True)
            for column, profile, bin_counts in columns:
                for bin_index, fraction in enumerate(profile.bin_fractions):
                    counts.add_metric([predictor.name, column.name, str(bin_index)], bin_counts[bin_index])
                    fractions.add_metric([predictor.name, column.name, str(bin_index)], fraction)
        return [counts, fractions]

    def _build_model_gauges(self) -> list[Metric]:
        training_rows = GaugeMetricFamily("demur_reference_rows", "Number of training rows.", labels=["model"])
        queue_rows = GaugeMetricFamily("demur_queue_rows", "Rows queued for inference.", labels=["model"])
        info = GaugeMetricFamily("demur_model_info", "The model being served.", labels=["model", "version", "device"])
        referral_fraction = GaugeMetricFamily(
            "demur_reference_referral_share", "Fraction of held-out rows that were referred.", labels=["model"]
        )
        max_error = GaugeMetricFamily("demur_max_error", "Error target among accepted rows.", labels=["model"])
        interval_width = GaugeMetricFamily(
            "demur_reference_interval_width", "Mean prediction interval width of held-out rows.", labels=["model"]
        )
        for predictor, arrays in self._snapshots:
            name, manifest = predictor.name, predictor.manifest
            training_rows.add_metric([name], manifest.record.row_count)
            queue_rows.add_metric([name], arrays["queue_rows"][0])
            info.add_metric([name, predictor.version, str(predictor.device)], 1)
            if (width := getattr(manifest.record.held_out, "interval_width", None)) is not None:
                interval_width.add_metric([name], width)
            # A format 1 model with an error target gains two acceptance rules when it is loaded, so it refers more
            # rows than its stored held-out metrics state.
            has_stale_metrics = predictor.model.provenance is None and manifest.policy.max_error is not None
            if manifest.record.held_out is not None and not has_stale_metrics:
                referral_fraction.add_metric([name], manifest.record.held_out.referred)
            if manifest.policy.max_error is not None:
                max_error.add_metric([name], manifest.policy.max_error)
        return [training_rows, queue_rows, info, referral_fraction, max_error, interval_width]
