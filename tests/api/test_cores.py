import os

import pytest

from netfold.system.processor import count_cores, usable_cores

VERSION_1 = "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_"
SIBLINGS = {f"sys/devices/system/cpu/cpu{n}/topology/thread_siblings_list": f"{n % 4},{n % 4 + 4}" for n in range(8)}


@pytest.mark.parametrize(
    ("processors", "files", "cores"),
    [
        (range(8), {}, 8),
        (range(8), SIBLINGS, 4),
        ([0, 1, 4], SIBLINGS, 2),
        (range(8), {"proc/self/cgroup": "0::/", "sys/fs/cgroup/cpu.max": "250000 100000"}, 2),
        (range(8), {"proc/self/cgroup": "0::/", "sys/fs/cgroup/cpu.max": "50000 100000"}, 1),
        (range(8), {"proc/self/cgroup": "0::/", "sys/fs/cgroup/cpu.max": "max 100000"}, 8),
        (range(8), {"proc/self/cgroup": "0::/pod/app", "sys/fs/cgroup/pod/cpu.max": "300000 100000"}, 3),
        (
            range(8),
            {"proc/self/cgroup": "3:cpu,cpuacct:/a", VERSION_1 + "quota_us": "6", VERSION_1 + "period_us": "2"},
            3,
        ),
        (
            range(8),
            {"proc/self/cgroup": "3:cpu,cpuacct:/", VERSION_1 + "quota_us": "-1", VERSION_1 + "period_us": "2"},
            8,
        ),
    ],
)
def test_cores_follow_topology_affinity_and_quotas(tmp_path, processors, files, cores):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert count_cores(processors, tmp_path) == cores


def test_this_machine_has_usable_cores():
    assert 1 <= usable_cores() <= os.cpu_count()
