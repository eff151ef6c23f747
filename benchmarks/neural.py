"""A neural round of gt-sgda in float32, beside plain PyTorch, each in processes of its own."""

import json
from pathlib import Path

from .common import launch, show

REPEATS = 2
CASES = {"resnet": "ResNet-18", "mlp": "a million weights, four agents a rank"}
PEERS = {"ddp": "DistributedDataParallel", "alone": "SGD with no exchange"}


def neural(scratch: Path) -> None:
    for case, title in CASES.items():
        runs: dict[str, list[list[float]]] = {side: [] for side in ("ours", *PEERS)}
        for repeat in range(REPEATS):
            for side, found in runs.items():
                if side == "alone" and repeat:  # only for scale
                    continue
                printed = launch(2, "-m", "benchmarks.neural_sides", side, case, scratch)
                found.append(json.loads(printed))
        best = {side: [min(each) for each in zip(*runs[side], strict=True)] for side in runs}
        seconds, peak = best["ours"]
        for side, peer in PEERS.items():
            measured = f"{1e3 * seconds:.1f} ms / {1e3 * best[side][0]:.1f} ms"
            show(f"2 ranks, {title}: a round / {peer}", measured, seconds / best[side][0])
        measured = f"{peak / 1e6:.0f} MB / {best['ddp'][1] / 1e6:.0f} MB"
        what = f"2 ranks, {title}: a rank's peak memory / {PEERS['ddp']}"
        show(what, measured, peak / best["ddp"][1])
