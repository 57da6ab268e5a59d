"""Find the smallest sample count at which demur's Monte Carlo error is no larger than the peers'."""

from dataclasses import replace
from itertools import count
from types import SimpleNamespace

import numpy as np

from benchmarks.peers.presampled_baselines import build_engine, sample_weights
from demur.posterior.sampler import DIRECTIONS_KEY, Sampler
from demur.train.sampling_tuning import compute_sampling_errors

REFERENCE_SAMPLE_COUNT = 20_000
REFERENCE_CHUNK_COUNT = 20
ROW_COUNT = 256
SEED_COUNT = 20
MAX_STD_ERROR_RATIO = 1.5


def compute_reference(model, features):
    """Predict with independent float32 samples, without variance pooling or variance reduction."""
    posterior = replace(
        model.manifest.posterior,
        network=replace(model.manifest.posterior.network, pooled_variance=False),
        allow_bfloat16=False,
        group_size=1,
        sample_count=REFERENCE_SAMPLE_COUNT // REFERENCE_CHUNK_COUNT,
    )
    tensors = {name: tensor for name, tensor in model.tensors.items() if name != DIRECTIONS_KEY}
    seeds = range(1000, 1000 + REFERENCE_CHUNK_COUNT)
    chunks = [Sampler(replace(posterior, seed=seed), tensors)(features) for seed in seeds]
    mean = np.mean([chunk.probabilities for chunk in chunks], axis=0, dtype=np.float64)
    variance = np.mean([chunk.std**2 + (chunk.probabilities - mean) ** 2 for chunk in chunks], axis=0)
    return SimpleNamespace(probabilities=mean, std=np.sqrt(variance), label_indices=mean.argmax(1))


def match_sample_count(model, features, peer_sample_count):
    """Return the matched sample count, and a table of RMS errors over noise seeds."""
    posterior, features = model.manifest.posterior, features[:ROW_COUNT]
    reference = compute_reference(model, features)

    def predict_with_peer(sample_count, seed):
        mean, std, *_ = build_engine("torch fp32", sample_weights(model, sample_count, seed))(features)
        return SimpleNamespace(probabilities=mean, std=std)

    def predict_with_demur(sample_count, seed):
        return Sampler(replace(posterior, sample_count=sample_count, seed=seed), model.tensors)(features)

    def measure_errors(predict_features, sample_count):
        errors = [
            compute_sampling_errors(predict_features(sample_count, seed), reference) for seed in range(SEED_COUNT)
        ]
        probability_error, std_error = np.sqrt(np.square(errors).mean(axis=0))
        return {"samples": sample_count, "probability error": probability_error, "std error": std_error}

    peer_errors = measure_errors(predict_with_peer, peer_sample_count)
    for sample_count in count(posterior.layout.round_sample_count(1), posterior.layout.block_size):
        errors = measure_errors(predict_with_demur, sample_count)
        if (
            errors["probability error"] <= peer_errors["probability error"]
            and errors["std error"] <= MAX_STD_ERROR_RATIO * peer_errors["std error"]
        ):
            default_errors = measure_errors(predict_with_demur, posterior.sample_count)
            return sample_count, {"peers": peer_errors, "demur, matched": errors, "demur, default": default_errors}
