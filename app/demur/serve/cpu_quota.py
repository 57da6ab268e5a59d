"""The CPU count within cgroup quotas. A thread pool sized to the host would be throttled in a container."""

import os
from pathlib import Path

CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_MEMBERSHIP_FILE = Path("/proc/self/cgroup")


def count_usable_cpus(root: Path = CGROUP_ROOT, membership_file: Path = CGROUP_MEMBERSHIP_FILE) -> int:
    """Return the minimum of this process's CPU affinity and its cgroup quotas, rounded down but at least 1."""
    # In cgroup v2 every ancestor's limit applies. In v1 the quota and the period are in separate files.
    cgroups = [Path(line[4:]) for line in _read_tokens(membership_file) if line.startswith("0::/")]
    directories = {root, *(root / ancestor for cgroup in cgroups for ancestor in (cgroup, *cgroup.parents))}
    limits = [_read_tokens(directory / "cpu.max") for directory in directories]
    limits.append(_read_tokens(root / "cpu/cpu.cfs_quota_us") + _read_tokens(root / "cpu/cpu.cfs_period_us"))
    quotas = [int(limit[0]) // int(limit[1]) for limit in limits if len(limit) == 2 and limit[0].isdigit()]
    return max(1, min([os.process_cpu_count() or 1, *quotas]))


def _read_tokens(path: Path) -> list[str]:
    return path.read_text().split() if path.is_file() else []
