"""Compare demur's speed with its peers', on the same cores and the same trained posterior.

python -m benchmarks.speed [engines] [http] [interfaces] [--size large|small] [--models DIRECTORY]
"""

import argparse
import json
import tempfile
from pathlib import Path

import torch
from threadpoolctl import threadpool_limits

from benchmarks.markdown_table import print_table
from benchmarks.speed.engines import compare_engines, compare_with_predictive
from benchmarks.speed.interfaces import report_interfaces
from benchmarks.speed.networks import (
    COLUMN_COUNT,
    NETWORK_SIZES,
    generate_test_values,
    load_or_train_model,
    replace_sample_count,
)
from benchmarks.speed.sample_count_matching import REFERENCE_SAMPLE_COUNT, match_sample_count
from benchmarks.speed.serving import compare_servers

SECTIONS = ("engines", "http", "interfaces")


def report_network(size_name, sections, models_directory):
    size, values = NETWORK_SIZES[size_name], generate_test_values()
    default_model = load_or_train_model(size_name, models_directory)
    default_directory, matched_directory = models_directory / size_name, models_directory / f"{size_name}-matched"
    features, _ = default_model.manifest.encoder(values)
    architecture = "-".join(map(str, (COLUMN_COUNT, *size.hidden_sizes, 2)))
    if not (cache_path := models_directory / f"{size_name}-{default_model.version}.json").exists():
        cache_path.write_text(json.dumps(match_sample_count(default_model, features, size.peer_sample_count)))
    matched_sample_count, errors = json.loads(cache_path.read_text())
    print_table(f"{architecture}: error relative to {REFERENCE_SAMPLE_COUNT:,} samples", errors)
    matched_model = replace_sample_count(default_model, matched_sample_count)
    matched_model.save(matched_directory, overwrite=True)
    if "engines" in sections:
        with threadpool_limits(1):
            table = compare_engines(default_model, matched_model, features, size.peer_sample_count)
            pyro_row = compare_with_predictive(default_directory, matched_model, values, size.peer_sample_count)
        print_table(f"{architecture}: in process", table | {"1 row, Pyro": pyro_row})
    if "http" in sections:
        ratios, measurements = compare_servers(default_directory, matched_directory, values, size.peer_sample_count)
        print_table(f"{architecture}: over HTTP", measurements)
        print_table(f"{architecture}: over HTTP, demur's speed as a ratio", ratios)


def run_benchmark():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", choices=SECTIONS)
    parser.add_argument("--size", choices=NETWORK_SIZES)
    parser.add_argument("--models", type=Path, help="directory in which trained models are cached")
    args = parser.parse_args()
    sections = args.sections or SECTIONS
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as temporary_directory:
        models_directory = args.models or Path(temporary_directory)
        if "engines" in sections or "http" in sections:
            for size_name in [args.size] if args.size else NETWORK_SIZES:
                report_network(size_name, sections, models_directory)
        if "interfaces" in sections:
            report_interfaces(models_directory)


if __name__ == "__main__":
    run_benchmark()
