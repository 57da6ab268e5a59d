import math

import pytest
import torch

from demur.posterior.target_decoding import TargetDecoder

CALIBRATED_DECODER = TargetDecoder(1e9, 200.0, "softplus", 3.0, -1.0, (0.5, 0.0, -0.5), (0.1, 0.2, 0.3), max_noise=50.0)


def test_default_decoder_reads_mean_and_log_scales_in_target_units():
    outputs = torch.tensor([-3e8, math.log(1e-6), 0.0, math.log(5e7)]).view(4, 1, 1)
    assert TargetDecoder().decode_outputs(outputs).flatten().tolist() == pytest.approx([-3e8, 1e-6, 1, 5e7], rel=1e-5)


def test_decoder_applies_link_offsets_floors_and_scale_but_not_center():
    decoded = CALIBRATED_DECODER.decode_outputs(torch.tensor([1.0, -0.5, -40.0, 40.0]).view(4, 1, 1))
    expected = [3 * math.log(2), math.hypot(1, 0.1), 0.2, math.hypot(50, 0.3)]
    assert (decoded / 200).flatten().tolist() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("decoder", [TargetDecoder(), CALIBRATED_DECODER, TargetDecoder(scale=1e-9, max_noise=50.0)])
@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf, 3e38, -3e38, 1e4, -1e4])
def test_extreme_outputs_decode_to_finite_squares_and_positive_noise(decoder, value):
    decoded = decoder.decode_outputs(torch.full((4, 1024, 2), value))
    assert decoded.shape == (4, 1024, 2)
    assert decoded.square().sum(1).isfinite().all()
    assert (decoded[1:].square() > 0).all()
