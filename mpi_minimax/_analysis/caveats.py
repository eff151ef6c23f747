"""What makes a comparison less even than its labels suggest."""

from collections.abc import Iterator, Sequence

import numpy as np

from .labels import Labels
from .metrics import Target
from .settings import Setting, checksums


def changed_files(settings: Sequence[Setting]) -> Iterator[str]:
    """Labels tell files apart by name only."""
    first: dict[tuple[str, str], tuple[str, str]] = {}
    said = set()
    for setting in settings:
        run = setting.runs[0]  # its seeds are known to agree
        for key, checksum in checksums(run).items():
            name = str(setting.values.get(key))
            earlier, path = first.setdefault((key, name), (checksum, str(run.path)))
            if checksum != earlier and name not in said:
                said.add(name)
                yield (
                    f"{name} changed between {path} and {run.path}, so they are not compared on "
                    "equal terms. Run the older one again."
                )


def mixed_ranks(settings: Sequence[Setting]) -> Iterator[str]:
    counts = sorted({run.attributes["ranks"] for setting in settings for run in setting.runs})
    if len(counts) > 1 and "ranks" not in settings[0].values:
        yield (
            f"the seconds come from runs on different numbers of ranks "
            f"({', '.join(map(str, counts))}). Time all of them on the same number."
        )


def unequal_seeds(settings: Sequence[Setting]) -> Iterator[str]:
    fewest = min(settings, key=lambda setting: len(setting.runs))
    if len(fewest.runs) < (most := max(len(setting.runs) for setting in settings)):
        yield (
            f"the settings have different numbers of seeds, from {len(fewest.runs)} for "
            f"{Labels(settings).of(fewest)} to {most}. Fewer seeds tend to give a narrower band."
        )


def missed_target(settings: Sequence[Setting], target: Target | None) -> Iterator[str]:
    if not target:
        return
    reached = [np.isfinite(setting.cost_to(target, "rounds")) for setting in settings]
    if not any(seeds.all() for seeds in reached):
        ending = " with all its seeds" * any(seeds.any() for seeds in reached)
        yield f"no setting reached {target}{ending}. Ease --target, or run more rounds."
