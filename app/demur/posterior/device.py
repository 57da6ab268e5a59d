"""Device selection."""

import re

import torch

from demur.errors import OptionError, format_option


def resolve_device(name: str) -> torch.device:
    """Return the device for `auto`, `cpu`, `cuda` or `cuda:N`. `auto` is CUDA if it is available."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9]\d?))?", name):
        raise OptionError(f'{format_option("device")} must be auto, cpu, cuda or cuda:N; got "{name}".')
    if name == "cpu":
        return torch.device("cpu")
    index, device_count = torch.device(name).index or 0, torch.cuda.device_count()
    if index >= device_count:
        raise OptionError(
            f"{format_option('device', name)} is unavailable: torch finds {device_count} CUDA device(s). "
            f"Check the driver and that torch is a CUDA build, or pass {format_option('device', 'cpu')}.",
            code="device_unavailable",
        )
    return torch.device("cuda", index)
