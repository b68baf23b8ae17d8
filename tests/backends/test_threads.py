"""How many threads there are, and how they sleep and wake."""

import sys
import time

import numpy as np
import pytest
from support import assert_same, numbers

import cellc
from cellc.backends.cpu.runtime import pool
from cellc.backends.runtime import cores

V1 = {"proc/self/cgroup": "3:cpuset:/\n2:cpu,cpuacct:/docker/a:b\n0::/\n", "cpu/cpu.cfs_period_us": "100000\n"}
V2 = {"proc/self/cgroup": "0::/jobs/7/step\n"}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 64),
        (V1 | {"cpu/cpu.cfs_quota_us": "-1\n"}, 64),
        (V1 | {"cpu/cpu.cfs_quota_us": "250000\n"}, 3),
        (V2 | {"cpu.max": "max 100000\n"}, 64),
        (V2 | {"cpu.max": "10000 100000\n"}, 1),
        (V2 | {"cpu.max": "9900000 100000\n"}, 64),
        (V2 | {"jobs/7/step/cpu.max": "800000 100000\n", "jobs/cpu.max": "200000 50000\n"}, 4),
    ],
)
def test_the_count_of_cores_follows_the_lowest_quota(files, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(cores, "allowed_cpus", lambda: frozenset(range(64)))
    for name, text in files.items():
        path = tmp_path / ("" if name.startswith("proc") else "sys/fs/cgroup") / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    assert cores.usable_cores(tmp_path) == expected


@pytest.mark.parametrize(
    ("ranks", "quota", "expected"),
    [
        ([range(12)] * 3, "max", 4),
        ([range(2)] * 4, "max", 1),
        ([range(8), range(8, 16)], "max", 8),  # each is bound to its own
        ([range(8), range(8, 16)] * 2, "max", 4),  # two are bound to each socket
        ([range(64)] * 2, "600000", 3),
    ],
)
def test_ranks_share_the_cpus_that_they_have_in_common(ranks, quota, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(cores.Machine, "cpus", list(map(frozenset, ranks)))
    for name, text in {"proc/self/cgroup": "0::/\n", "sys/fs/cgroup/cpu.max": f"{quota} 100000"}.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    assert cores.usable_cores(tmp_path) == expected


@pytest.mark.skipif(sys.platform == "win32", reason="its sleeps are long")
def test_many_workers_that_keep_falling_asleep_do_each_share_once(monkeypatch):
    x = numbers(700, 1001)
    total, one = cellc.Parameter(np.zeros_like(x)), cellc.compile(lambda x: x + 1, x)
    one(x)
    monkeypatch.setattr(pool, "SPIN_SECONDS", 0)
    monkeypatch.setattr(pool, "_pool", many := pool.ThreadPool(pool._pool.work, 7))
    program = cellc.compile(lambda x: cellc.ops.assign_add(total, x).sum(1), x)
    for count in range(60):
        program(x)
        time.sleep(count % 3 * 1e-4)
    expected = np.zeros_like(x)
    for _ in range(60):
        expected += x
    assert_same(total.asnumpy(), expected)
    asleep = many.state[pool.SEATS + pool.IS_ASLEEP :].view(np.int64)[:: pool.SEAT_BYTES // 8]
    for _ in range(6000):
        if asleep.sum() < 6:
            time.sleep(0.01)
    assert asleep.tolist() == [0] + [1] * 6 and many.state[pool.FINISHED :].view(np.int64)[0] > 0
