"""Batch scripts for SLURM. The scripts in jobs/ end in the same `BODY`."""

import re
import shlex
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from .._core.errors import InputError
from .._core.notes import collecting
from .._data.opening import open_data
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


def script_for(
    spec: Path, output: Path | None, assignments: Sequence[str], ranks: int | None, cap: int | None
) -> str:
    """A run or, as an array, a sweep."""
    if output and output.suffix in _SCRIPT_SUFFIXES:
        raise InputError(
            "-o names the result.", f"To save the script, write `> {output}`.", code="option-value"
        )

    def arguments(output: Path) -> str:
        return _arguments(spec, {"output": [output.absolute()], "set": assignments})

    document = read_with_sweep(spec, assignments)
    if document.get("sweep") is not None:
        specs = [point.spec for point in points(document)]
        ranks = _checked_ranks(specs, ranks) if ranks else 1
        words = f'{arguments(output or Path(spec.stem))} --index="$SLURM_ARRAY_TASK_ID"'
        array = f"--array=0-{len(specs) - 1}%{cap or _ARRAY_CAP}"
        return _script(spec, "sweep", words, _plugin(ranks), f"--ntasks={ranks}", array)
    if cap:
        raise InputError(
            f"--jobs caps a sweep's array, and {spec} has no sweep block.", code="option-conflict"
        )
    ranks = _checked_ranks([Spec.parse(document)], ranks)
    words = arguments(output_path(spec, output))
    return _script(spec, "run --resume", words, _plugin(ranks), f"--ntasks={ranks}")


def script_for_comparison(question: Question, cores: int | None) -> str:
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
    options: dict[str, Sequence[object]] = {
        "output": [question.folder.absolute()],
        "method": question.methods,
        "budget": [question.budget],
        "set": question.assignments,
        "metric": [question.metric],
        "by": [question.by],
        "seeds": [question.seeds],
        "tuning-seeds": [question.tuning_seeds],
        "jobs": [cores],
    }
    words = _arguments(question.spec, options) + " --keep-ratio" * question.keep_ratio
    directives = "--ntasks=1", f"--cpus-per-task={cores}"
    return _script(question.spec, "compare", words, "none", *directives)


def _script(spec: Path, command: str, arguments: str, mpi: str, *directives: str) -> str:
    # No path goes into an #SBATCH line, where %, \ and quotes follow rules of their own.
    name = re.sub(r"[^A-Za-z0-9._-]+", "_", spec.stem)[:64]
    lines = [
        "#!/bin/bash",
        *(f"#SBATCH {line}" for line in (f"--job-name={name}", *directives, *DIRECTIVES)),
        "# Options given to sbatch, such as --time, --account or --partition, override these.",
        "",
        f"cd {_quoted([str(Path.cwd())])} || exit",
        f"mpi=${{SLURM_MPI_TYPE:-{mpi}}}",
        f"program=({_quoted(_PROGRAM)})",
        f"command=({command})",
        f"arguments=({arguments})",
    ]
    return "\n".join(lines) + "\n\n" + BODY


def _arguments(spec: Path, options: Mapping[str, Sequence[object]]) -> str:
    words = (f"--{name}={value}" for name, values in options.items() for value in values if value)
    return _quoted([str(spec.absolute()), *words])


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
