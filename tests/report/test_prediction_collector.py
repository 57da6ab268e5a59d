import numpy as np
import pytest

from demur.report.prediction_collector import collect_predictions


def test_predictions_stay_aligned_with_labels_after_unreadable_row(predictor, penguins, tmp_path):
    frame = penguins.iloc[[0, 1, 2, 200, 201, 300]].reset_index(drop=True).astype(object)
    frame.loc[1, "body_mass_g"] = "heavy"
    frame["species"] = ["Adelie", "Adelie", None, "Emperor", "Adelie", "Chinstrap"]
    frame.to_csv(tmp_path / "table.csv", index=False)
    table = collect_predictions(predictor, tmp_path / "table.csv")
    expected_counts = {"total": 6, "scored": 5, "labeled": 3, "unlabeled": 1, "unknown_class": 1, "unreadable": 1}
    assert expected_counts.items() <= table.row_counts.model_dump().items()
    assert table.row_counts.first_error.startswith('row 1, column "body_mass_g"')
    np.testing.assert_allclose(
        table.predictions.probabilities, predictor.predict(frame.drop(1)).probabilities, atol=1e-3
    )
    assert table.predictions.select_rows(table.has_label).labels == ["Adelie", "Gentoo", "Chinstrap"]
    assert table.labels[table.has_label].tolist() == [0, 0, 1]
    assert table.referred[1]
    assert {counts.sum() for counts in table.histograms} == {5}


def test_input_reasons_are_counted_by_column_and_not_retained(predictor, penguins, tmp_path):
    frame = penguins[:3].assign(body_mass_g=[1e6, 3800, 1e6], island=["Atlantis", "Torgersen", "Torgersen"])
    frame.to_csv(tmp_path / "table.csv", index=False)
    table = collect_predictions(predictor, tmp_path / "table.csv")
    assert table.flagged_row_counts == {"body_mass_g": 2, "island": 1}
    assert table.predictions.input_flagged_mask.tolist() == [True, False, True]
    assert not any(table.predictions.input_reasons.values())


def test_only_labeled_rows_need_weight(predictor, penguins):
    frame = penguins[:3].assign(exposure=["1", "3", "none given"], species=["Adelie", "Adelie", None])
    table = collect_predictions(predictor, frame, weight="exposure")
    assert (table.sample.weights.tolist(), table.row_counts.unreadable) == ([1, 3, 2], 0)


def test_copies_are_detected_from_hashes_of_column_subsets(predictor, penguins, monkeypatch):
    monkeypatch.setattr("demur.report.prediction_collector.MAX_HASH_COUNT", 3)
    table = collect_predictions(predictor, penguins.iloc[[*range(100), 4, 7, 7]].drop(columns="species"))
    assert table.row_counts.copies == 3
    assert table.sample.copies[100:].tolist() == [4, 7, 7]


@pytest.mark.integration
def test_batch_of_only_unreadable_rows_is_skipped(predictor, penguins, tmp_path):
    frame = penguins.iloc[[0] * 20_002].assign(body_mass_g=["heavy"] * 20_000 + [3750, 1e6])
    frame.to_csv(tmp_path / "table.csv", index=False)
    table = collect_predictions(predictor, tmp_path / "table.csv")
    assert (table.row_counts.unreadable, table.row_counts.scored) == (20_000, 2)
    assert table.predictions.input_flagged_mask.tolist() == [False, True]
