import errno
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from support import refused

import mpi_minimax
from faults.fault_jobs import (
    QUADRATIC,
    Job,
    assert_resumes,
    assert_same_run,
    assert_start_of,
    committed,
    wait_until,
    write_spec,
)

# Root writes anywhere, unless it gives that up.
AS_A_USER = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []


def test_a_second_run_on_a_live_output_is_refused(game_spec, unbroken_game, out, brake):
    link = out.with_name("link.h5")
    link.symlink_to(out)
    with Job(game_spec, out, ranks=1) as first:
        wait_until(lambda: committed(out) > 0)
        with Job(game_spec, out, "--resume") as second:
            with refused("output-locked"):
                mpi_minimax.run(game_spec, link, force=True)
            second.error(2, "output-locked")
        brake.unlink()
        assert first.end() == 0, first.said()
    assert_same_run(out, unbroken_game)


def test_an_unwritable_folder_is_refused_before_the_work(quadratic_spec, out):
    Path(f"{out}.parts").mkdir()  # writable, so only the merge would fail
    out.parent.chmod(0o555)
    with Job(quadratic_spec, out, prefix=AS_A_USER) as job:
        assert str(out) in job.error(2, "output-unwritable")
    assert committed(out) == -1


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        (".", "folder"),
        ("pipe", "regular file"),
        ("pipe/out.h5", os.strerror(errno.ENOTDIR)),
        ("out.h5.parts", ".parts"),
        ("x" * 253, os.strerror(errno.ENAMETOOLONG)),
    ],
    ids=["folder", "pipe", "under a file", "parts", "too long"],
)
def test_an_output_that_cannot_be_a_result_is_refused(name, cause, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with refused("output-unwritable", cause):
        mpi_minimax.run(QUADRATIC, tmp_path / name, force=True)
    assert [path.is_fifo() for path in tmp_path.iterdir()] == [True]


@pytest.mark.halved
@pytest.mark.parametrize(
    ("step", "call", "kept"),
    [("close_segment", 3, 1), ("commit", 3, 1), ("merge", 1, 600)],
    ids=["segment", "checkpoint", "merge"],
)
def test_a_full_disk_leaves_it_resumable(step, call, kept, quadratic_spec, unbroken_quadratic, out):
    fault = {"do": "fill", "before": f"_results.store.Store.{step}", "call": call}
    with Job(quadratic_spec, out, fault=fault) as job:
        message = job.error(1, "disk-full")
    assert "--resume" in message and "Traceback" not in message
    assert assert_start_of(out, unbroken_quadratic).rounds_done == kept
    assert_resumes(quadratic_spec, out, unbroken_quadratic)


@pytest.mark.full
def test_a_real_disk_that_another_program_fills(game_spec, unbroken_game, tmp_path, brake):
    disk, private = tmp_path / "disk", ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*private, "true"]).returncode:
        pytest.skip("a small file system needs user namespaces")
    disk.mkdir()
    script = """
        mount -t tmpfs -o size=2m tmpfs "$0" || exit
        (
            until [ -e "$0/out.h5.parts/segment-000002.h5" ]; do sleep 0.05; done
            while :; do head -c 2M /dev/zero >>"$0/filler" 2>/dev/null; sleep 0.05; done
        ) &
        "$@"; status=$?
        kill $!; cp -r "$0/out.h5.parts" "$0/.."; exit $status
    """
    with Job(game_spec, disk / "out.h5", prefix=[*private, "sh", "-c", script, disk]) as job:
        assert os.strerror(errno.ENOSPC) in job.error(1, "disk-full")
    brake.unlink()
    assert committed(tmp_path / "out.h5") >= 0
    assert_resumes(game_spec, tmp_path / "out.h5", unbroken_game)


def test_resuming_without_the_earlier_rounds_is_refused(quadratic_spec, out):
    mpi_minimax.run(QUADRATIC | {"rounds": 10}, out)
    fault = {"do": "kill", "before": "_results.store.Store.merge"}
    with Job(quadratic_spec, out, "--resume", ranks=1, fault=fault) as job:
        assert job.end() == -9
    out.unlink()
    for replaced in (False, True):
        if replaced:
            mpi_minimax.run(QUADRATIC | {"seed": 1}, out.with_name("other.h5")).path.rename(out)
        for rounds in (600, 700):  # with only the merge left, and with rounds to run
            with refused("result-damaged", out):
                mpi_minimax.run(QUADRATIC | {"rounds": rounds}, out, resume=True)


def test_a_live_result_reads_whole_from_first_commit_to_last(
    quadratic_spec, unbroken_quadratic, out
):
    with Job(quadratic_spec, out, ranks=1) as job:
        wait_until(lambda: committed(out) >= 0, every=0)
        early, rounds = mpi_minimax.load(out), []
        while job.launcher.poll() is None or not rounds:
            rounds.append(assert_start_of(out, unbroken_quadratic).rounds_done)
        assert job.end() == 0
    assert rounds == sorted(rounds)
    # Its segments have gone into the one file since it was loaded.
    assert (early.x[:] == unbroken_quadratic.x[: len(early.x)]).all()


@pytest.mark.full
@pytest.mark.parametrize(
    ("before", "call", "ranks"),
    [
        ("writing.write_share", 1, [2]),
        ("store.Store.close_segment", 2, [0]),
        ("store.Store.commit", 2, [0]),
        ("store.Store.merge", 1, [0]),
    ],
)
def test_a_full_disk_among_shares_on_four_ranks(before, call, ranks, tmp_path, out):
    problem = {"kind": "quadratic", "dim_x": 100, "dim_y": 100, "samples": 1000}
    algorithm = {"method": "dsgda", "step": 0.001}
    large = QUADRATIC | {"problem": problem, "algorithm": algorithm, "output": {}}
    spec = write_spec(tmp_path / "spec.yaml", large)
    fault = {"do": "fill", "before": f"_results.{before}", "call": call, "ranks": ranks}
    with Job(spec, out, ranks=4, fault=fault) as job:
        assert "Traceback" not in job.error(1, "disk-full")
    assert_resumes(spec, out, mpi_minimax.run(spec, tmp_path / "unbroken.h5"))
