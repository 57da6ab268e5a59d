"""BentoML services: presampled weights with adaptive batching, and CatBoost."""

import bentoml

from benchmarks.peers.servers import CONFIG, MAX_BATCH_SIZE, load_batch_predictor

SERVICE_OPTIONS = {"metrics": {"enabled": False}, "logging": {"access": {"enabled": False}}}
BATCHING_OPTIONS = {"batchable": True, "max_batch_size": 4 * MAX_BATCH_SIZE, "max_latency_ms": 10_000}


@bentoml.service(**SERVICE_OPTIONS)
class PresampledService:
    def __init__(self):
        self.predict_batch = load_batch_predictor()

    @bentoml.api(route="/predict", **BATCHING_OPTIONS)
    def predict_rows(self, instances: list[list[float]]) -> list[dict]:
        (outputs,) = self.predict_batch([instances])
        return [dict(zip(outputs, row, strict=True)) for row in zip(*outputs.values(), strict=True)]


@bentoml.service(**SERVICE_OPTIONS)
class CatBoostService:
    def __init__(self):
        import catboost

        self.model = catboost.CatBoostClassifier().load_model(CONFIG["catboost_path"])

    @bentoml.api(route="/predict")
    def predict_rows(self, instances: list[dict]) -> list[list[float]]:
        return self._compute_probabilities(instances)

    @bentoml.api(route="/batched", **BATCHING_OPTIONS)
    def predict_batched_rows(self, instances: list[dict]) -> list[list[float]]:
        return self._compute_probabilities(instances)

    def _compute_probabilities(self, instances):
        rows = [[instance[name] for name in self.model.feature_names_] for instance in instances]
        return self.model.predict_proba(rows, thread_count=1).tolist()
