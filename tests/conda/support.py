"""Envs on a simulated node, and on this machine in a scratch folder."""

import json
import os
import subprocess
import threading
import time
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from gpud.core.loop import Reconciler
from gpud.core.store import Store
from gpud.host.local import LocalHost
from gpud.kinds.data import conda
from gpud.registry import REGISTRY
from gpud.sim import env_packages
from gpud.sim.env_packages import Release
from tests.conda.artefacts import TORCH, Channel
from tests.support.node import QUIET, parse

PREFIX = "/opt/envs/torch"
STORE = "/opt/envs/.torch.gpud"
WHEEL = f"/public/whl/{TORCH}"
VENDOR_TORCH = Release("torch", "1.13.1+git7d2dd01.abi0.dtk2310")


def entry(prefix=PREFIX, **keys):
    keys = {"prefix": prefix, **keys}
    lines = [f"{k} = {json.dumps(v, default=str)}\n" for k, v in keys.items() if v is not None]
    return "[[conda]]\n" + "".join(lines)


def current(node, prefix=PREFIX):
    return node.machine.follow(prefix)


def versions(node, prefix=PREFIX):
    return env_packages.versions(env_packages.installed(node.machine, current(node, prefix)))


def generations(node, store=STORE):
    return [name for name in node.host.listdir(store) if name[0].isdigit()]


def files_in(node, folder):
    return {k: v.content for k, v in node.state.files.items() if k.startswith(f"{folder}/")}


def put_wheel(node, path=WHEEL, release=VENDOR_TORCH, **changes):
    node.machine.put_file(path, json.dumps(release._replace(**changes)))


def pip_install(node, name, version, prefix=PREFIX):
    """By hand."""
    env_packages.put_dist(node.machine, current(node, prefix), Release(name, version), "pip")


def put_foreign_env(node, prefix=PREFIX, specs=("python=3.10", "six"), channel="conda-forge"):
    for release in env_packages.choose(specs, env_packages.CHANNEL):
        url = f"https://mirror.example/{channel}/linux-64/{release.name}-{release.version}-0.conda"
        env_packages.put_package(node.machine, prefix, release, url)


def use(node, folder):
    job = node.machine.spawn("train.py", "alice")
    job.paths.append(f"{folder}/bin/python")
    return job


class Scratch:
    """The real probe, planner, builder, rattler and pip."""

    def __init__(self, folder):
        self.folder = folder
        self.prefix = folder / "envs/torch"
        self.store = folder / "envs/.torch.gpud"
        self.state = folder / "state"
        self.index = folder / "index"
        self.channel = Channel(folder / "channel")
        self.channel.add_python()
        self.host = LocalHost()

    def entry(self, **keys):
        sources = {} if "lock" in keys else {"channels": [self.channel.url]}
        return entry(self.prefix, **{**sources, "index_url": self.index.as_uri(), **keys})

    def reconciler(self, keys, allow=(), trigger="apply"):
        desired = parse(self.entry(**keys)).desired("login1")
        store = Store(self.host, str(self.state))
        registry = replace(REGISTRY, kinds=(conda.KIND,), guards=())
        return Reconciler(store, registry, desired, frozenset(allow), trigger=trigger)

    def plan(self, **keys):
        return self.reconciler(keys).plan()

    def apply(self, allow=(), **keys):
        """Returns what is left to do, once no build is running."""
        reconciler = self.reconciler(keys, allow)
        outcome = reconciler.apply(QUIET)
        while outcome.remaining.awaited:
            [(_, why)] = outcome.remaining.awaited
            # Planning again and again would cost more than the build.
            while self.host.process(int(why.fix.split("kill -- -")[1].partition("`")[0])):
                time.sleep(0.05)
            outcome = reconciler.apply(QUIET, earlier=outcome)
        return outcome.remaining

    def converge(self, **keys):
        left = self.apply(**keys)
        assert left.converged, (left.blocked, left.steps, self.log())
        return self.prefix.resolve()

    def log(self):
        return "".join(path.read_text() for path in self.state.glob("envs/*/*.log"))

    def generations(self):
        return sorted(name for name in os.listdir(self.store) if name[0].isdigit())

    def python(self, *words):
        argv = [self.prefix / "bin/python", "-I", "-B", *words]
        return subprocess.run(argv, check=True, capture_output=True, text=True).stdout.strip()


class Files(SimpleHTTPRequestHandler):
    def log_message(self, *args):
        self.server.requests.append(self.path)


@contextmanager
def serving(folder, handler=Files, tls=None):
    """On loopback. Yields the server, with its `url` and the paths of its `requests`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(handler, directory=folder)) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.url = f"http{'s' * bool(tls)}://127.0.0.1:{server.server_port}"
        server.requests = []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
