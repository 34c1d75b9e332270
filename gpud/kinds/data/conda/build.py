"""Building one generation, as the env's owner. Nothing here touches the one in use."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from gpud.host.base import CA_BUNDLES, Host
from gpud.host.envs.base import Download, Wanted
from gpud.host.errors import HostError
from gpud.kinds.data.conda import pip, root_inputs, stamp
from gpud.kinds.data.conda.generations import discard, exclusively, sweep
from gpud.kinds.data.conda.inputs import Wheel
from gpud.kinds.data.conda.inventory import (
    Inventory,
    Listing,
    project_of,
    read_inventory,
    read_listing,
)
from gpud.kinds.data.conda.place import ACTIVATE, GENERATION, Place, number
from gpud.kinds.data.conda.request import Request, name
from gpud.kinds.data.conda.requirements import unmet_requirements
from gpud.kinds.data.conda.spellings import project
from gpud.kinds.data.conda.verification import Verification
from gpud.system.writing import digest

# An estimate, since a channel lists only the sizes of its archives.
_UNPACKED_PER_PACKED = 4


@dataclass(frozen=True)
class Build:
    place: Place
    node: str
    request: Request
    inputs: str
    cache: str
    verification: Verification | None
    preferred: Mapping[str, str]
    """The URLs of the conda packages in use, so that a rebuild upgrades only what it must."""
    pip_pins: tuple[str, ...]
    vanished: tuple[Wheel, ...]
    """Wheels of the env in use that are gone, as while their folder is being refilled."""
    by_root: bool

    def __call__(self, host: Host) -> None:
        if self.by_root:
            self._check_sources(host)
        with exclusively(host, self.place):
            sweep(host, self.place)
            downloads = self._choose(host)
            if self.by_root:
                packages = root_inputs.local_paths(each.url for each in downloads)
                root_inputs.check_paths(host, packages, before_use=True)
            self._check_space(host, downloads)
            generation = self._new_name(host)
            host.write(self.place.marker(generation), b"")
            try:
                self._fill(host, self.place.folder(generation), downloads)
            except HostError:
                with suppress(HostError):
                    discard(host, self.place, generation)
                raise
            host.remove(self.place.marker(generation))

    def _check_sources(self, host: Host) -> None:
        host.envs.report_stage("checking who can write its inputs")
        request = self.request
        files = [*root_inputs.local_paths(request.pinned), *(each.path for each in request.wheels)]
        root_inputs.check_paths(host, [self.place.store, self.cache, *files], before_use=True)
        root_inputs.check_paths(host, CA_BUNDLES)
        root_inputs.check_channels(host, request.channels)
        if request.uses_pip:
            root_inputs.check_pip_sources(host, request.pip, request.index_url)

    def _choose(self, host: Host) -> list[Download]:
        request = self.request
        if request.pinned:
            return host.envs.conda.fetch(request.pinned, self.cache)
        host.envs.report_stage("solving")
        # As with conda, an env that has Python has pip; otherwise its users would run another's.
        has_python = request.uses_pip or "python" in map(name, request.specs)
        specs = (*request.specs, "pip") if has_python else request.specs
        wanted = Wanted(specs, request.channels, self.preferred, request.cuda)
        return host.envs.conda.solve(wanted, self.cache)

    def _check_space(self, host: Host, downloads: Sequence[Download]) -> None:
        host.envs.report_stage("checking for disk space")
        packed = sum(each.size for each in downloads)
        uncached = sum(each.size for each in downloads if not each.cached)
        wheels = sum(wheel.unpacked_bytes for wheel in self.request.wheels)
        for folder, needed in (
            (self.place.store, packed * _UNPACKED_PER_PACKED + wheels),
            (self.cache, uncached * _UNPACKED_PER_PACKED),
        ):
            if (free := host.usage(folder).available) < needed:
                raise HostError(
                    f"{folder} needs about {(needed >> 20) + 1} MiB, and has {free >> 20} MiB free",
                    "free some space; once no job uses old generations, "
                    "`gpud apply --allow prune` removes them",
                )

    def _new_name(self, host: Host) -> str:
        """Never used twice, so that what a killed build left running cannot write into it."""
        taken = [number(each) for each in host.listdir(self.place.store) if GENERATION.match(each)]
        return f"{max(taken, default=0) + 1}-{digest(f'{self.node} {host.now()}')[:4]}"

    def _fill(self, host: Host, env: str, downloads: Sequence[Download]) -> None:
        host.envs.report_stage("installing conda packages")
        host.make_folder(env)
        host.envs.conda.install(downloads, env, self.cache)
        if self.request.uses_pip:
            by_conda = self._read(host, env, read_listing(host, env))
            pip.install(host, env, self.request, by_conda, self.pip_pins, self.cache)
            self._check_vanished(host, env, by_conda)
        activation = host.envs.conda.activation(env).rstrip()
        host.write_text(f"{env}/{ACTIVATE}", f"{activation}\nexport PYTHONNOUSERSITE=1\n")
        if self.verification:
            self.verification.run(host, env)
        host.envs.report_stage("finishing")
        listing = read_listing(host, env)
        found = self._read(host, env, listing)
        draft = stamp.Stamp(
            built=host.now(),
            node=self.node,
            bytes=0,
            inputs=self.inputs,
            verdict=f"{self.inputs}-{listing.signature}",
            verified=self.verification.key if self.verification else None,
            pip=self.request.pip,
            wheels=self.request.wheels,
            packages=found.packages,
            dists=found.dists,
        )
        # Published like this, it would be found wanting and built again, for ever.
        if left := unmet_requirements(self.request, found, draft):
            raise HostError(f"it did not converge: {'; '.join(left)}", "correct the entry")
        host.envs.flush(env)
        host.write_text(
            f"{env}/{stamp.NAME}", replace(draft, bytes=host.envs.tree_bytes(env)).dump()
        )

    def _check_vanished(self, host: Host, env: str, by_conda: Inventory) -> None:
        named = {project(re.split(r"[^\w.-]", text)[0]) for text in self.request.pip}
        meant = named | {dist.project for dist in by_conda.dists}
        installed = set(map(project_of, read_listing(host, env).folders))
        for wheel in self.vanished:
            if wheel.project in installed - meant:
                raise HostError(
                    f"{wheel.path} is gone, and the index's {wheel.project} would take its place",
                    f"put a wheel of {wheel.project} there, or name it in `pip`",
                )

    def _read(self, host: Host, env: str, listing: Listing) -> Inventory:
        return read_inventory(host, env, listing, {}, [w.project for w in self.request.wheels])
