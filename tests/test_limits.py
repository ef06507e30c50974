"""What the system's files say about the cores and the memory that a process may use."""

import mmap
import os
import sys

import pytest

from numba_kernels._runtime import limits

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's files")
NOT_UTF8 = os.fsdecode(b"caf\xe9")
NO_MEMORY_LIMIT = 9223372036854771712


@pytest.fixture
def limits_under(tmp_path, monkeypatch):
    """(cores, memory) on a machine of 64 cores, for the lines of /proc/self/cgroup and the groups' files."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))

    def read(memberships, files):
        files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
        for name, text in (files | {"proc/self/cgroup": memberships}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(os.fsencode(f"{text}\n"))
        return limits.cores(tmp_path), limits.memory(tmp_path)

    return read


@pytest.mark.parametrize("cpu", ["cpu", "cpu,cpuacct"])
@pytest.mark.parametrize("group", ["", "docker/", "docker/abc/"], ids=["container", "parent", "host"])
def test_cgroup_v1(limits_under, cpu, group):
    memberships = "5:cpuset:/other\n4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n0::/"
    files = {
        f"{cpu}/{group}cpu.cfs_quota_us": 150000,
        f"{cpu}/{group}cpu.cfs_period_us": 100000,
        f"{cpu}/other/cpu.cfs_quota_us": 1000,
        f"{cpu}/other/cpu.cfs_period_us": 100000,
        f"memory/{group}memory.limit_in_bytes": 512 << 20,
    }
    assert limits_under(memberships, files) == (2, 512 << 20)


def test_cgroup_v1_without_limits(limits_under):
    files = {
        "cpu/cpu.cfs_quota_us": -1,
        "cpu/cpu.cfs_period_us": 100000,
        "memory/memory.limit_in_bytes": NO_MEMORY_LIMIT,
    }
    assert limits_under("4:memory:/\n1:cpu:/", files) == (64, os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE)


def test_a_group_whose_name_is_not_utf8(limits_under):
    files = {f"{NOT_UTF8}/cpu.max": "300000 100000", f"{NOT_UTF8}/memory.max": 4096}
    assert limits_under(f"0::/{NOT_UTF8}", files) == (3, 4096)


@pytest.mark.parametrize("name", ["data", "libgomp.so.1"])
def test_a_mapped_file_whose_name_is_not_utf8(name, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_PROC_BIND", "true")
    before = limits.cores()
    (tmp_path / NOT_UTF8).mkdir()
    (file := tmp_path / NOT_UTF8 / name).write_bytes(bytes(100))
    with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ):
        assert limits.cores() == before
