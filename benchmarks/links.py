"""What compression saves and costs, time on a real slow link, and `check` on a large ring."""

import json
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any

import mpi_minimax
from mpi_minimax._run.check import check, report
from mpi_minimax._run.spec import Spec

from .common import NO_RECORDING, a9a_spec, best_seconds, launch, round_seconds, show

FOUR_BITS = {"compression": {"kind": "quantize", "bits": 4}}
WITH_HOSTS = Path(__file__).parents[1] / "tests/hosts/with-hosts"
STATIONARITY = 1e-6


def on(network: dict[str, Any], agents: int, **more: Any) -> dict[str, Any]:
    spec = a9a_spec(agents, **{"output": NO_RECORDING} | more)
    return spec | {"network": spec["network"] | network}


def bytes_saved(scratch: Path) -> None:
    more = {
        "rounds": 200_000,
        "algorithm": {"method": "dsgda"},
        "stop_at": {"metric": "stationarity", "below": STATIONARITY},
        "output": {"iterates_every": 0, "metrics_every": 50},
    }

    def final(network: dict[str, Any]) -> dict[str, float]:
        result = mpi_minimax.run(on(network, 10, **more), scratch / "links.h5", force=True)
        assert result.final["stationarity"] <= STATIONARITY
        return result.final

    whole = final({})
    for name, network in [
        ("4 bits", FOUR_BITS),
        ("top 20%", {"compression": {"kind": "top-k", "share": 0.2}}),
    ]:
        ends = whole, final(network)
        measured = " / ".join(f"{e['bytes'] / 1e6:.1f} MB in {e['round']:,} rounds" for e in ends)
        what = f"a9a, 10 agents, bytes to a stationarity of {STATIONARITY:g}: whole / {name}"
        show(what, measured, whole["bytes"] / ends[1]["bytes"])


def slow_link(scratch: Path) -> None:
    """Each host sends 2 Mbit/s in all, and so half of that to each of its two neighbours."""

    def run(network: dict[str, Any]) -> tuple[float, float]:
        spec, output = scratch / "hosts.yaml", scratch / "hosts.h5"
        link = {"link": {"bandwidth": 2e6 / 8 / 2}}
        spec.write_text(json.dumps(on(network | link, 3, rounds=1000)))
        launcher = ["timeout", "300", "mpiexec", "-hosts", "north,south,west", "-n", "3"]
        program = [sys.executable, "-m", "mpi_minimax", "run", spec, "-o", output, "--force"]
        words = [WITH_HOSTS, "--rate", "2mbit", *launcher, *program]
        if (done := subprocess.run(words, capture_output=True, text=True)).returncode:
            sys.exit(done.stderr)
        result = mpi_minimax.load(output)
        return result.timing["exchange"]["slowest"], result.final["link_seconds"]

    (whole, modelled), (compressed, _) = run({}), run(FOUR_BITS)
    for what, seconds in [
        ("seconds exchanging, with 4 bits / whole", compressed),
        ("`link_seconds` / seconds exchanging", modelled),
    ]:
        show(f"3 hosts at 2 Mbit/s: {what}", f"{seconds:.2f} s / {whole:.2f} s", seconds / whole)


def round_costs(scratch: Path) -> None:
    """On two ranks."""
    from mpi4py import MPI

    def run(network: dict[str, Any], rounds: int) -> None:
        mpi_minimax.run(on(network, 2, rounds=rounds), scratch / "links.h5", force=True)

    networks = {
        "plain": {},
        "4 bits": FOUR_BITS,
        "a directed graph": {"directed": True},
        "30% of messages lost": {"message_loss": 0.3},
        "30% of links down": {"link_loss": 0.3},
    }
    seconds = round_seconds({name: (partial(run, n), 10_000) for name, n in networks.items()}, 3)
    plain = seconds.pop("plain")
    for name, each in seconds.items() if MPI.COMM_WORLD.rank == 0 else ():
        measured = f"{each * 1e6:.1f} µs / {plain * 1e6:.1f} µs"
        show(f"2 ranks: a `dsgda` round with {name} / plain", measured, each / plain)


def large_ring() -> None:
    def checked(agents: int) -> None:
        problem = {"kind": "quadratic", "samples": 4, "dim_x": 2, "dim_y": 2}
        report(check(Spec.parse({"problem": problem, "network": {"agents": agents}})))

    many, few = best_seconds({n: partial(checked, n) for n in (100_000, 10_000)}, 3).values()
    show("`check` on a ring: 100,000 agents / 10,000", f"{many:.2f} s / {few:.2f} s", many / few)


def links(scratch: Path) -> None:
    bytes_saved(scratch)
    print(launch(2, "-m", "benchmarks.links", scratch), end="")
    slow_link(scratch)
    large_ring()


if __name__ == "__main__":
    round_costs(Path(sys.argv[1]))
