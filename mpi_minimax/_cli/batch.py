"""Batch scripts for SLURM. The scripts in jobs/ end in the same `BODY`."""

import re
import shlex
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from .._core.errors import InputError
from .._core.notes import collecting
from .._data.load import open_data
from .._parallel.launch import NO_MPI, srun_plugin
from .._parallel.world import World
from .._results.reader import load
from .._run.output import output_path
from .._run.resolve import new_matrix
from .._run.spec import Spec
from .._studies.compare import Comparison, Question
from .._studies.files import has_begun
from .._studies.sweep import point_at, points, read_with_sweep
from .._studies.trials import Folder

_ARRAY_CAP, _COMPARISON_CORES = 16, 8
_PROGRAM = (sys.executable, "-P", "-m", "mpi_minimax")  # -P: not from the working folder
_SCRIPT_SUFFIXES = (".sh", ".sbatch", ".slurm")
# sbatch reads a script line by line, whatever the shell's quotes say.
_NOT_TEXT = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")

DIRECTIVES = ("--time=01:00:00", "--signal=USR1@120", "--requeue", "--open-mode=append")

BODY = """\
# An array's own job number stands for all of its tasks.
job=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}
job_field() { squeue --noheader --jobs="$job" --Format="$1" | tr -d ' '; }
rounds_done() { "${program[@]}" rounds-done "${arguments[@]}"; }

requeue() {
    trap '' TERM # requeueing sends one
    if (($(rounds_done) > rounds_before)); then
        echo "Requeueing job $job." >&2
        scontrol requeue "$job"
    else
        echo "Job $job saved no new round, so it is not requeued. Raise its --time." >&2
    fi
}

# USR1 or USR2 for this script is meant for the ranks. TERM comes from scancel or pre-emption, or
# from the time limit if the ranks missed the warning or are still saving.
trap 'signalled=yes; kill -USR1 $! 2>/dev/null' USR1 USR2
trap 'signalled=yes; [[ $(job_field Reason) == TimeLimit ]] && requeue' TERM

rounds_before=$(rounds_done) || exit
# -K ends all ranks if one dies. Since SLURM 22.05, srun does not inherit --cpus-per-task.
srun -K --mpi="$mpi" ${SLURM_CPUS_PER_TASK:+"--cpus-per-task=$SLURM_CPUS_PER_TASK"} \\
    "${program[@]}" "${command[@]}" "${arguments[@]}" &
signalled=yes
while [[ $signalled ]]; do # a signal cuts `wait` short
    signalled=
    wait $!
    status=$?
done

# 75 means stopped and resumable. A job that was cancelled is no longer RUNNING.
if ((status == 75)) && [[ $(job_field State) == RUNNING ]]; then
    requeue
fi
exit "$status"
"""


class Job(NamedTuple):
    name: str
    ranks: int
    array: str | None  # as sbatch takes it, for a sweep
    folder: Path
    program: Sequence[str]
    mpi: str
    arguments: Sequence[str]
    command: str = "run --resume"
    cores: int | None = None  # for each rank


def batch_script(job: Job) -> str:
    # No path goes into an #SBATCH line, where %, \ and quotes follow rules of their own.
    directives = [f"--job-name={_plain_name(job.name)}", f"--ntasks={job.ranks}"]
    arguments = _quoted(job.arguments)
    if job.cores:
        directives.append(f"--cpus-per-task={job.cores}")
    if job.array:
        directives.append(f"--array={job.array}")
        arguments += ' --index="$SLURM_ARRAY_TASK_ID"'
    lines = [
        "#!/bin/bash",
        *(f"#SBATCH {directive}" for directive in (*directives, *DIRECTIVES)),
        "# Options given to sbatch, such as --time, --account or --partition, override these.",
        "",
        f"cd {_quoted([str(job.folder)])} || exit",
        f"mpi=${{SLURM_MPI_TYPE:-{job.mpi}}}",
        f"program=({_quoted(job.program)})",
        f"command=({'sweep' if job.array else job.command})",
        f"arguments=({arguments})",
    ]
    return "\n".join(lines) + "\n\n" + BODY


def _plain_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9._-]+", "_", name)[:64]


def _quoted(words: Sequence[str]) -> str:
    for word in words:
        if _NOT_TEXT.search(word):
            raise InputError(
                f"{word!r} holds a line break, a control character or bytes that are not text, "
                "which a batch script cannot carry.",
                "Rename or rewrite it.",
                code="option-value",
            )
    return shlex.join(words)


def plan_job(
    spec: Path, output: Path | None, assignments: Sequence[str], ranks: int | None, cap: int | None
) -> Job:
    if output and output.suffix in _SCRIPT_SUFFIXES:
        raise InputError(
            "-o names the result.", f"To save the script, write `> {output}`.", code="option-value"
        )
    document, array = read_with_sweep(spec, assignments), None
    if document.get("sweep") is not None:
        specs = [point.spec for point in points(document)]
        array, output = f"0-{len(specs) - 1}%{cap or _ARRAY_CAP}", output or Path(spec.stem)
        ranks = _checked_ranks(specs, ranks) if ranks else 1
    elif cap:
        raise InputError(
            f"--jobs caps a sweep's array, and {spec} has no sweep block.", code="option-conflict"
        )
    else:
        ranks, output = _checked_ranks([Spec.parse(document)], ranks), output_path(spec, output)
    arguments = [str(spec.absolute()), f"--output={output.absolute()}"]
    arguments += [f"--set={assignment}" for assignment in assignments]
    return Job(spec.stem, ranks, array, Path.cwd(), _PROGRAM, _plugin(ranks), arguments)


def plan_comparison(question: Question, cores: int | None) -> Job:
    """One job, since each round of its runs depends on the last."""
    if question.force:
        raise InputError(
            "with --force, each requeued job would start afresh.",
            "Choose another -o.",
            code="option-conflict",
        )
    with collecting(hold=True):  # the job gives its notes
        Comparison(question)
    cores = cores or _COMPARISON_CORES
    arguments = [*question.arguments(), f"--jobs={cores}"]
    return Job(
        question.spec.stem, 1, None, Path.cwd(), _PROGRAM, "none", arguments, "compare", cores
    )


def committed_rounds(
    spec: Path, output: Path, assignments: Sequence[str], index: int | None
) -> int:
    if index is not None:
        output = output / point_at(points(read_with_sweep(spec, assignments)), index).name
    elif output.is_dir():
        return Folder(output).rounds_done()
    return load(output).rounds_done if has_begun(output) else 0


def _checked_ranks(specs: Iterable[Spec], ranks: int | None) -> int:
    """One for each agent, unless fewer were asked for."""
    agents = min(spec.network.agents or _agents(spec) for spec in specs)
    if ranks and ranks > agents:
        raise InputError(
            f"-n is {ranks} for {agents} agents.",
            "Ask for at most one rank an agent.",
            code="option-value",
        )
    return ranks or agents


def _agents(spec: Spec) -> int:
    with collecting(hold=True):  # the job gives its notes
        if spec.data and spec.data.has_sites:
            return len(open_data(spec.data, None, World()).sites or ())
        return new_matrix(spec).agents


def _plugin(ranks: int) -> str:
    plugin = srun_plugin()
    if plugin is None and ranks > 1:
        raise InputError(
            f"{ranks} ranks need an MPI library, and none could be loaded.",
            NO_MPI,
            code="mpi-missing",
        )
    return plugin or "none"
