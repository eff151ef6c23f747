"""`KILLS=50 pytest tests/faults/test_kills.py` tries more random moments."""

import json
import os
import random
import shutil
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from support import cli, first_only

import mpi_minimax
from faults.fault_jobs import (
    QUADRATIC,
    Job,
    assert_resumes,
    assert_start_of,
    committed,
    wait_until,
    write_spec,
)

KILLS = int(os.environ.get("KILLS", 4))
ROUNDS = 8000


@pytest.fixture(scope="module")
def long_spec(tmp_path_factory):
    return write_spec(tmp_path_factory.mktemp("long") / "spec.yaml", QUADRATIC | {"rounds": ROUNDS})


@pytest.fixture(scope="module")
def unbroken_long(long_spec):
    return mpi_minimax.run(long_spec, long_spec.with_suffix(".h5"))


def inspected_round(out):
    report = cli("inspect", "--json", out)
    assert report.returncode == 0, report.stderr
    return json.loads(report.stdout)["round"]


@pytest.mark.parametrize("seed", first_only(range(KILLS), KILLS if "KILLS" in os.environ else 1))
def test_a_kill_at_a_random_moment(seed, long_spec, unbroken_long, out):
    dice = random.Random(seed)
    whole_job, in_merge = seed % 2, seed % 4 >= 2
    moment = ROUNDS if in_merge else int(ROUNDS ** dice.random() / 2)
    with Job(long_spec, out) as job:
        wait_until(lambda: committed(out) >= 0)
        ranks = job.ranks()
        wait_until(lambda: committed(out) >= moment, every=0.001 if in_merge else 0.01)
        seen = committed(out)
        time.sleep(dice.uniform(0, 0.02 if in_merge else 0.05))
        for rank in list(ranks) if whole_job else [dice.randrange(2)]:
            with suppress(psutil.NoSuchProcess, KeyError):
                ranks[rank].kill()
        job.kill() if whole_job else job.end()
    assert inspected_round(out) >= seen
    assert_start_of(out, unbroken_long)
    assert_resumes(long_spec, out, unbroken_long)


@pytest.mark.parametrize("rank", first_only([0, 1]))
def test_a_kill_inside_the_merge(rank, quadratic_spec, unbroken_quadratic, out):
    step = "_run.output.FileSink.end" if rank else "_results.writing._copy_rows"
    with Job(quadratic_spec, out, fault={"do": "kill", "before": step, "ranks": [rank]}) as job:
        assert job.end() != 0
    assert inspected_round(out) == QUADRATIC["rounds"]
    assert_resumes(quadratic_spec, out, unbroken_quadratic)


def snapshots(folder, work):
    """The folder as a kill would leave it before each renaming or removal that `work` does."""
    copies = []

    def watched(operation):
        def call(path, *arguments, **options):
            if Path(path).is_relative_to(folder):
                copies.append(shutil.copytree(folder, f"{folder}-{len(copies)}"))
            return operation(path, *arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in ("rename", "replace", "remove", "unlink", "rmdir"):
            patch.setattr(os, name, watched(getattr(os, name)))
        work()
    return [Path(copy) for copy in copies]


@pytest.mark.parametrize("earlier", first_only(["resume", "none", "force"]))
def test_a_kill_between_any_two_file_operations(earlier, tmp_path, request):
    spec, folder = QUADRATIC | {"rounds": 5}, tmp_path.resolve() / "run"
    unbroken = mpi_minimax.run(spec, tmp_path / "unbroken.h5")
    options = {} if earlier == "none" else {earlier: True}
    if options:  # round 3 is off both grids, so its rows must go
        mpi_minimax.run(spec | {"rounds": 3}, folder / "out.h5")
    copies = snapshots(folder, lambda: mpi_minimax.run(spec, folder / "out.h5", **options))
    rounds = [committed(copy / "out.h5") for copy in copies]
    assert len(copies) > 10 and rounds[-1] == 5
    assert earlier == "force" or rounds == sorted(rounds)
    stride = 1 if request.config.getoption("--full") else 4
    for copy, round in list(zip(copies, rounds, strict=True))[::stride]:
        if round >= 0:
            assert_start_of(copy / "out.h5", unbroken)
        assert_resumes(spec, copy / "out.h5", unbroken)


@pytest.mark.parametrize(
    ("ranks", "option"),
    [(2, "-n1"), (1, "-n2")],
    ids=["mpiexec", "run -n"],
)
@pytest.mark.openmpi
@pytest.mark.full
def test_a_killed_launcher_never_blocks_resuming(
    ranks, option, game_spec, unbroken_game, out, brake, mpiexec_under_test
):
    with Job(game_spec, out, option, ranks=ranks, fault=mpiexec_under_test) as job:
        wait_until(lambda: committed(out) > 0)
        assert len(job.ranks()) == 2
        job.launcher.kill()
        os.environ["BRAKE"] += ".off"  # for this process alone
        assert_resumes(game_spec, out, unbroken_game)
        job.end()
