"""Evaluate a model on a labeled table."""

from demur.table.dataset import read_labeled_dataset


def evaluate_predictor(predictor, table):
    """Return the parsed dataset, the predictions and the metrics for `table`, a path or a frame."""
    dataset = read_labeled_dataset(table, predictor.schema)
    predictions = predictor.predict_parsed(dataset.values)
    metrics = predictor.task.compute_metrics(
        predictions.scores, dataset.labels, predictions.input_flagged_mask, dataset.weights
    )
    return dataset, predictions, metrics
