"""`python -m demur`, with faults that a test enables by creating flag files in FAULT_DIRECTORY.

`hang` and `device_error` affect requests and the self-check. `block`, `slow`, `batch_error` and `out_of_memory` affect
only requests. `out_of_memory` contains the largest row count that succeeds.
"""

import os
import time
from pathlib import Path

import torch

from demur.cli import main
from demur.predictor import Predictor

FAULT_DIRECTORY = Path(os.environ["FAULT_DIRECTORY"])
predict_parsed, verify_probes = Predictor.predict_parsed, Predictor.verify_probes


def is_enabled(fault):
    return (FAULT_DIRECTORY / fault).exists()


def simulate_device_faults(data):
    while is_enabled("hang"):
        time.sleep(0.005)
    if is_enabled("device_error"):
        raise RuntimeError(f"device-side assert at {data}")


def predict_with_faults(self, values, *options):
    with (FAULT_DIRECTORY / "batch_sizes").open("a") as file:
        print(len(values), file=file)
    while is_enabled("block"):
        time.sleep(0.005)
    simulate_device_faults(values.tolist())
    if is_enabled("slow"):
        time.sleep(len(values) / 5000)
    if is_enabled("batch_error"):
        raise RuntimeError(f"invalid batch {values.tolist()}")
    if is_enabled("out_of_memory") and len(values) > int((FAULT_DIRECTORY / "out_of_memory").read_text()):
        raise torch.OutOfMemoryError
    return predict_parsed(self, values, *options)


def verify_probes_with_faults(self):
    simulate_device_faults("the probe rows")
    verify_probes(self)


Predictor.predict_parsed, Predictor.verify_probes = predict_with_faults, verify_probes_with_faults

if __name__ == "__main__":
    main()
