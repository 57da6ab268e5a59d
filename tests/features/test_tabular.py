import numpy as np

from demur.features.tabular_fitting import fit_encoder
from demur.table.schema import Column, Schema


def fit_numeric_encoder(values):
    columns = tuple(Column(name=f"c{i}", kind="number") for i in range(values.shape[1]))
    return fit_encoder(Schema(columns=columns, target="y", classes=("a", "b")), values, "fine")


def test_features_are_invariant_to_unit_and_origin():
    values = np.random.default_rng(0).integers(0, 1000, (500, 2)).astype(np.float64)
    transformed = values * [1e-6, 1] + [0, 1.7e12]
    np.testing.assert_allclose(
        fit_numeric_encoder(transformed)(transformed)[0], fit_numeric_encoder(values)(values)[0], atol=1e-3
    )


def test_one_outlier_does_not_determine_scale():
    values = np.random.default_rng(0).normal(size=(500, 1))
    values[0] = 1e9
    assert fit_numeric_encoder(values)(values[1:])[0][:, 0].std() > 0.5


def test_wide_table_gets_one_feature_per_column():
    encoder = fit_numeric_encoder(np.random.default_rng(0).normal(size=(50, 1500)))
    assert (encoder.feature_count, encoder.novelty_feature_count) == (1500, 1024)
