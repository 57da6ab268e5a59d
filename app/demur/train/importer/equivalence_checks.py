"""Comparison of the compiled network with the user's model and guide under Pyro.

The outputs are compared after `ImportTask.normalize_outputs`: as probabilities, or as a standardized mean and
log scales.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from demur.errors import ModelError
from demur.posterior.networks.base import NetworkFamily, Parameters
from demur.posterior.noise import generate_noise
from demur.posterior.sampler import PosteriorConfig
from demur.train.importer.compiler.ir import UntraceableError, Value, to_graph
from demur.train.importer.compiler.reparameterization import FixedNoiseMode
from demur.train.importer.compiler.tracing import ProgramReplay
from demur.train.importer.pyro_program import PyroProgram
from demur.train.importer.tasks import ImportTask

FIXED_NOISE_SAMPLE_COUNT = 2
FIXED_NOISE_TOLERANCE = 1e-3
"""With identical weights only rounding differs, and a float64 model is rounded to float32."""
MODEL_NOISE_ROW_COUNT = 8
"""A model with dropout consumes different noise in a batch, so this many rows are compared one at a time."""
MONTE_CARLO_SAMPLE_COUNT = 128
MAX_STANDARD_ERRORS = 6
"""Over thousands of heavy-tailed outputs, a lower threshold would reject correct models."""
TAIL_TOLERANCE = 4 / MONTE_CARLO_SAMPLE_COUNT
"""A few samples far in a tail shift a mean this much, and may not appear in the other side's variance."""


@dataclass(frozen=True)
class EquivalenceChecker:
    task: ImportTask
    rows: Tensor
    """(row_count, column_count)."""
    has_model_noise: bool
    """The result of `validate_program`."""

    def check_traced_graph(self, outputs: Value, replay: ProgramReplay) -> None:
        """Require equal outputs for equal noise, on other rows and noise than were traced."""
        noise = torch.randn(FIXED_NOISE_SAMPLE_COUNT, replay.measure_noise_size(self.rows[:1]))
        self._compare_with_fixed_noise(*to_graph(outputs), replay, noise)

    def check_simplified_network(self, network: NetworkFamily, parameters: Parameters, replay: ProgramReplay) -> None:
        """Require equal outputs for zero noise, because simplification reassigns the noise indices."""
        noise = torch.zeros(1, max(replay.measure_noise_size(self.rows[:1]), network.get_noise_size(parameters)))
        self._compare_with_fixed_noise(network, parameters, replay, noise)

    def check_distribution(self, posterior: PosteriorConfig, parameters: Parameters, program: PyroProgram) -> None:
        """Require the means and mean absolute deviations of Pyro's unmodified sampling, within Monte Carlo error."""
        sample_count, network = MONTE_CARLO_SAMPLE_COUNT, posterior.network
        pyro_outputs = torch.stack([program.compute_outputs(self.rows) for _ in range(sample_count)], 2)
        noise = generate_noise(sample_count, network.get_noise_size(parameters), posterior.group_size, posterior.seed)
        compute_outputs = network.bind_noise(parameters, noise.float(), torch.float32)
        # One row at a time, because every activation has a copy for each sample.
        network_outputs = torch.cat([compute_outputs(row).permute(2, 0, 1) for row in self.rows.float().split(1)])
        values = [self.task.normalize_outputs(outputs).float() for outputs in (network_outputs, pyro_outputs)]
        center = torch.cat(values, 2).mean(2, keepdim=True)
        deviations = [(samples - center).abs() for samples in values]
        overall_deviations = [samples.mean((0, 1), keepdim=True) for samples in deviations]
        for statistic, (actual, expected), tolerance in (
            ("a mean output", values, TAIL_TOLERANCE),
            ("a mean absolute deviation", deviations, TAIL_TOLERANCE),
            ("the overall deviation", overall_deviations, FIXED_NOISE_TOLERANCE),
        ):
            error = (actual.mean(2) - expected.mean(2)).abs()
            standard_error = ((actual.var(2) + expected.var(2)) / sample_count).sqrt()
            if not (error <= MAX_STANDARD_ERRORS * standard_error + tolerance).all():
                raise ModelError(
                    f"The imported network does not match Pyro over {sample_count} samples ({statistic} differs by "
                    f"{error.max():.2g}): generate every random number with pyro.sample, and keep no state between "
                    "calls.",
                    code="unsupported_model",
                )

    def _compare_with_fixed_noise(
        self, network: NetworkFamily, parameters: Parameters, replay: ProgramReplay, noise: Tensor
    ) -> None:
        batches = self.rows[:MODEL_NOISE_ROW_COUNT].split(1) if self.has_model_noise else (self.rows,)
        network_noise = noise[:, : network.get_noise_size(parameters)].float()
        outputs = network.bind_noise(parameters, network_noise, torch.float32)(torch.cat(batches).float())
        for index, actual in enumerate(outputs.permute(1, 2, 0)):
            latent_values = replay.get_stored_sample(index)
            expected = torch.cat([replay(batch, FixedNoiseMode(noise[index]), *latent_values) for batch in batches])
            errors = self.task.normalize_outputs(actual) - self.task.normalize_outputs(expected)
            if not (max_error := float(errors.abs().max())) <= FIXED_NOISE_TOLERANCE:
                raise UntraceableError(
                    f"The imported network does not match Pyro on the same weights (output error {max_error:.2g} "
                    f"exceeds {FIXED_NOISE_TOLERANCE}): keep every step in torch, without NumPy, .data or state "
                    "between calls."
                )
