"""Posterior quality: log loss by prior, uncertainty by training set size, and distance to NUTS.

python -m benchmarks.bayes [priors] [data] [nuts]
"""

import sys

import numpy as np
import polars as pl
import pyro
import torch
from pyro.distributions import Categorical, Normal
from pyro.infer import MCMC, NUTS
from sklearn.datasets import make_moons

from benchmarks.datasets import read_split
from benchmarks.evaluation import evaluate_predictor
from benchmarks.markdown_table import print_table
from demur.decision.metrics import compute_log_loss
from demur.errors import ModelError
from demur.predictor import Predictor
from demur.train import fit
from demur.train.variational.priors import compute_weight_scale

NUTS_TRAINING_ROW_COUNT = 200
NUTS_TEST_ROW_COUNT = 1000
NUTS_HIDDEN_SIZE = 16
NUTS_CHAIN_COUNT = 2
NUTS_SAMPLE_COUNT = 300
"""Per chain, after as many warm-up steps."""


def read_text_split(dataset, split):
    """Read every column as text, so that demur infers the types as it does for a file."""
    return read_split(dataset, split, infer_schema=False)


def compare_priors():
    table = {}
    for network in ("rank1", "dense"):
        for prior in ("fan-in", "unit", "empirical"):
            row = table[f"{network}, {prior}"] = {}
            for dataset in ("german_credit", "spambase", "telco_churn"):
                try:
                    model = fit(read_text_split(dataset, "train"), "target", network=network, prior=prior)
                except ModelError:
                    row[dataset] = "rejected"
                    continue
                _, _, metrics = evaluate_predictor(Predictor(model), read_text_split(dataset, "test"))
                row[dataset] = metrics.log_loss
                row["prior predictions over 99%"] = model.manifest.record.prior_check.saturated_fraction
    print_table("Test log loss by prior", table)


def compare_training_set_sizes():
    table = {}
    for dataset in ("adult", "letter"):
        training_rows = read_text_split(dataset, "train").sample(fraction=1, shuffle=True, seed=0)
        test_rows = read_text_split(dataset, "test")[:2000]
        row = table[dataset] = {}
        for row_count in (100, 1000, 10_000):
            predictor = Predictor(fit(training_rows[:row_count], "target"))
            row[f"{row_count:,} rows"] = float(predictor.predict(test_rows).mutual_information.mean())
    print_table("Mean mutual information on test rows, nats", table)


def sample_nuts_chains(training_features, training_labels, test_features):
    """Return each chain's probabilities for `test_features`, as arrays (sample_count, row_count, 2)."""
    shapes = {"w0": (2, NUTS_HIDDEN_SIZE), "b0": (1, NUTS_HIDDEN_SIZE), "w1": (NUTS_HIDDEN_SIZE, 2), "b1": (1, 2)}

    def compute_logits(features, weights):
        return (features @ weights["w0"] + weights["b0"]).relu() @ weights["w1"] + weights["b1"]

    def run_model():
        """The Pyro model of the dense family, with its fan-in prior and a KL weight of 1."""
        weights = {}
        for name, shape in shapes.items():
            scale = compute_weight_scale("fan-in", shapes["w" + name[1]][0])
            weights[name] = pyro.sample(name, Normal(0.0, scale).expand(shape).to_event(2))
        likelihood = Categorical(logits=compute_logits(training_features, weights)).to_event(1)
        pyro.sample("obs", likelihood, obs=training_labels)

    chains = []
    for seed in range(NUTS_CHAIN_COUNT):
        pyro.set_rng_seed(seed)
        mcmc = MCMC(NUTS(run_model, max_tree_depth=7), NUTS_SAMPLE_COUNT, NUTS_SAMPLE_COUNT, disable_progbar=True)
        mcmc.run()
        chains.append(compute_logits(test_features, mcmc.get_samples()).softmax(-1).numpy())
    return chains


def compare_with_nuts():
    values, labels = make_moons(NUTS_TRAINING_ROW_COUNT + NUTS_TEST_ROW_COUNT, noise=0.3, random_state=0)
    train, test = slice(NUTS_TRAINING_ROW_COUNT), slice(NUTS_TRAINING_ROW_COUNT, None)
    frame = pl.from_numpy(values).with_columns(target=np.array(["a", "b"])[labels])
    fit_options = {"dense": {"network": "dense", "hidden": [NUTS_HIDDEN_SIZE]}, "rank1": {}}
    models = {name: fit(frame[train], "target", **options) for name, options in fit_options.items()}
    features = torch.from_numpy(models["dense"].manifest.encoder(values)[0])
    chains = sample_nuts_chains(features[train], torch.from_numpy(labels[train]), features[test])
    reference = np.concatenate(chains)
    moments = {f"NUTS, chain {number}": (chain.mean(0), chain.std(0)) for number, chain in enumerate(chains, 1)}
    for name, model in models.items():
        predictions = Predictor(model).predict(values[test], samples=1024)
        moments[name] = predictions.probabilities, predictions.std
    table = {
        name: {
            "log loss": compute_log_loss(mean, labels[test]),
            "RMS probability error": float(np.sqrt(np.square(mean - reference.mean(0)).mean())),
            "std ratio to NUTS": float(np.sqrt(np.square(std).mean() / reference.var(0).mean())),
            "std correlation": np.corrcoef(std[:, 0], reference.std(0)[:, 0])[0, 1],
        }
        for name, (mean, std) in moments.items()
    }
    print_table(f"Two moons, {NUTS_TRAINING_ROW_COUNT} rows, compared with the pooled NUTS chains", table)


BENCHMARKS = {
    "priors": compare_priors,
    "data": compare_training_set_sizes,
    "nuts": compare_with_nuts,
}

if __name__ == "__main__":
    for benchmark_name in sys.argv[1:] or BENCHMARKS:
        BENCHMARKS[benchmark_name]()
