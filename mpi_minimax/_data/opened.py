"""The training data, read but not yet encoded. It says how many agents there are."""

import numpy as np

from .._core.errors import InputError
from .._core.plugins import held, is_object
from .._parallel.world import World
from .parts import Share
from .sample import Sample
from .sites import naturally, site_files
from .sources import read_sample
from .spec import DataSpec
from .split import require_rows


class Opened:
    """All ranks make this together. `shares` are the rows that this rank has read."""

    def __init__(
        self, spec: DataSpec, agents: int | None, world: World, as_released: bool = False
    ) -> None:
        self.spec, self.world, self.as_released = spec, world, as_released
        self.files = site_files(spec, world)
        self.shares: list[Share] = []
        self.sites: tuple[str, ...] | None = tuple(self.files)
        if not self.files:
            self.sites = world.on_root(lambda: self._read_shared(agents))
        with world.together():
            if self.sites and agents not in (None, len(self.sites)):
                found = "files match" if self.files else "sites are in"
                raise InputError(
                    f"network.agents is {agents}, but {len(self.sites)} {found} {spec.title}."
                )

    def read_own_files(self) -> None:
        """Each rank reads its own agents' files, and their rows never leave it."""
        sites = list(self.files.items())
        with self.world.together():
            for agent in self.world.block(len(sites)):
                site, source = sites[agent]
                try:
                    sample = read_sample(source, self.spec, as_released=self.as_released)
                except InputError as error:
                    elsewhere = self.world.size > 1 and "does not exist" in str(error)
                    hint = f" Agent {agent} must run on the host that has it." * elsewhere
                    raise InputError(f"site {site}: {error}{hint}") from None
                self.shares.append(Share(f"site {site}", sample, sample.usable, agent))

    def _read_shared(self, agents: int | None) -> tuple[str, ...] | None:
        spec = self.spec
        if is_object(spec.title) and isinstance(chosen := held(spec.title), Chosen):
            self.shares = list(chosen)
            return None
        sample = read_sample(spec.title, spec, as_released=self.as_released)
        if sample.site:
            self.shares = _by_site(sample)
            return tuple(share.title.removeprefix("site ") for share in self.shares)
        self.shares, rows = [Share(spec.title, sample, sample.usable)], len(sample.usable)
        rows -= sum(round(part * rows) for part in spec.fractions().values())
        require_rows(rows, agents or 0, spec)
        return None


class Chosen(tuple[Share, ...]):
    """Rows that are already read, for one agent to train on. It can stand for `data.train`."""


def _by_site(sample: Sample) -> list[Share]:
    assert sample.site is not None
    # Not `categories`, to which the site NA is a gap.
    names, codes = np.unique(sample.site.text()[sample.usable].astype(str), return_inverse=True)
    for row in sample.usable[codes == 0][:1] if names[0] == "" else ():
        raise sample.site.error(row, "the site is missing. Fill it in or remove the row.")
    rows = np.split(sample.usable[np.argsort(codes, kind="stable")], np.bincount(codes).cumsum())
    own = dict(zip(names.tolist(), rows, strict=False))
    sites = enumerate(naturally(own))
    return [Share(f"site {name}", sample, own[name], agent) for agent, name in sites]
