import os

import pytest

from demur.serve.cpu_quota import count_usable_cpus


@pytest.mark.parametrize(
    ("files", "expected_count"),
    [
        ({}, 64),
        ({"cpu.max": "max 100000"}, 64),
        ({"cpu.max": "250000 100000"}, 2),
        ({"cpu.max": "20000 100000"}, 1),
        ({"self": "0::/pod/container", "pod/cpu.max": "300000 100000", "pod/container/cpu.max": "max 100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}, 4),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_cpu_count_is_smallest_quota(monkeypatch, tmp_path, files, expected_count):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    assert count_usable_cpus(tmp_path, tmp_path / "self") == expected_count
