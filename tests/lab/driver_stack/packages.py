"""Runs in the guest's root folder, and leaves repository.tar in the working directory.

It has two families. Ubuntu's, as on DGX OS 6, has "-server" in its names and prebuilt modules.
NVIDIA's, as on DGX OS 7, has only DKMS. Fabric Manager and NSCQ are NVIDIA's for both.
"""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import versions

from tests.nvml.fake import compile_with_library

HERE = Path(__file__).parent
STAND_INS = HERE.parent / "stand_ins"
REPOSITORY = Path("repository").resolve()
(KERNEL,) = os.listdir("/lib/modules")
LIBRARIES = "usr/lib/x86_64-linux-gnu"
DEPMOD = f"case $1 in configure | remove) depmod -a {KERNEL} ;; esac"
LDCONFIG = "activate-noawait ldconfig"


def run(*command, folder=None):
    subprocess.run(command, cwd=folder, check=True)


def scratch():
    return Path(tempfile.mkdtemp(dir=Path.cwd()))


def package(name, version, files=None, *, sole=None, provides=(), depends=(), **scripts):
    """Of the packages that are the `sole` one of a virtual name, a node can have only one."""
    fields = {
        "Package": name,
        "Version": version,
        "Architecture": "amd64",
        "Maintainer": "The gpud lab <root@localhost>",
        "Depends": ", ".join(depends),
        "Provides": ", ".join(filter(None, [sole, *provides])),
        "Conflicts": sole,
        "Replaces": sole,
        "Description": "Stand-in",
    }
    control = "".join(f"{key}: {value}\n" for key, value in fields.items() if value)
    files = {**(files or {}), "DEBIAN/control": control}
    if triggers := scripts.pop("triggers", None):
        files["DEBIAN/triggers"] = f"{triggers}\n"
    for script in ("preinst", "postinst", "prerm", "postrm"):
        # A scenario can have dpkg stop here: see DriverNode.stop_at.
        stop = f"[ ! -x /opt/lab/stop-here ] || /opt/lab/stop-here {script} {name} {version}"
        files[f"DEBIAN/{script}"] = f"#!/bin/sh\nset -e\n{stop}\n{scripts.get(script, '')}\n"
    tree = scratch()
    tree.chmod(0o755)
    for path, content in files.items():
        file = tree / path
        file.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            shutil.copy(content, file, follow_symlinks=False)
        else:
            file.write_text(content)
            file.chmod(0o755 if content.startswith("#!") else 0o644)
    run("dpkg-deb", "-Zgzip", "--root-owner-group", "--build", tree, REPOSITORY)


def make_modules(folder, *variables):
    run("make", "-sC", f"/lib/modules/{KERNEL}/build", f"M={folder}", *variables, "modules")
    modules = [*folder.glob("*.ko")]
    run("strip", "--strip-debug", *modules)
    return modules


def network_driver():
    """Returns its symbols, which on a node appear only when it is configured."""
    folder, version = scratch(), "25.04.OFED.25.04.0.6.1.1-1"
    shutil.copy(HERE / "ib_uverbs.c", folder)
    (folder / "Kbuild").write_text("obj-m := ib_uverbs.o\n")
    (module,) = make_modules(folder)
    symbols, built = "usr/share/mlnx-ofed/Module.symvers", f"/usr/src/ofa_kernel/x86_64/{KERNEL}"
    package(
        "mlnx-ofed-kernel-modules",
        version,
        {f"lib/modules/{KERNEL}/updates/{module.name}": module, symbols: folder / "Module.symvers"},
        postinst=f"install -Dm644 /{symbols} -t {built}\n{DEPMOD}",
        postrm=f'[ "$1" != remove ] || rm -rf /usr/src/ofa_kernel\n{DEPMOD}',
    )
    package("doca-ofed", "3.0.0-058000", depends=[f"mlnx-ofed-kernel-modules (>= {version})"])
    return folder / "Module.symvers"


def module_sources(version, is_open):
    flags = [f'-DDRIVER_VERSION=\\"{version}\\"', "-DPACKAGED"]
    flags += [] if is_open else ["-DPROPRIETARY"]
    flags += ["-DFINDS_NO_GPU"] if version == versions.FINDS_NO_GPU else []
    sources = {path.name: path.read_text() for path in (HERE / "modules").iterdir()}
    sources["dkms.conf"] = sources["dkms.conf"].replace("@VERSION@", version)
    sources["release.mk"] = f"ccflags-y := {' '.join(flags)}\n"
    sources["nvidia.c"] = (STAND_INS / "driver/nvidia.c").read_text()
    if version == versions.DOES_NOT_BUILD:
        sources["nvidia.c"] = f"#include <linux/of_a_later_kernel.h>\n{sources['nvidia.c']}"
    return sources


def user_space(version):
    """A folder with the version's own NVML and nvidia-smi."""
    folder = scratch()
    flags = [f'-DPACKAGED_VERSION="{version}"']
    flags += ["-DFINDS_NO_GPU"] if version == versions.FINDS_NO_GPU else []
    library = folder / f"libnvidia-ml.so.{version}"
    compile_with_library(library, "-shared", "-fPIC", "-Wl,-soname,libnvidia-ml.so.1", *flags)
    (folder / "libnvidia-ml.so.1").symlink_to(library.name)
    compile_with_library(folder / "nvidia-smi", HERE / "../../nvml/programs/nvidia-smi.c", *flags)
    return folder


def driver(version, series, revision, programs):
    full = f"{version}-{revision}"
    common, compute = f"nvidia-kernel-common-{series}", f"libnvidia-compute-{series}"
    utils = f"nvidia-utils-{series}"
    firmware = ["tu10x"] if version == versions.LACKS_FIRMWARE else ["tu10x", "ga10x"]
    package(
        common,
        full,
        {
            "lib/modprobe.d/nvidia-graphics-drivers.conf": "blacklist nouveau\n",
            **{f"lib/firmware/nvidia/{version}/gsp_{chip}.bin": "GSP\n" for chip in firmware},
        },
        sole="nvidia-kernel-common",
        provides=[f"{common}-{version}"],
        triggers="activate-noawait update-initramfs",
    )
    package(
        compute,
        full,
        {f"{LIBRARIES}/{path.name}": path for path in programs.glob("lib*")},
        sole="libnvidia-ml1",
        depends=[f"{common} (>= {version})"],
        triggers=LDCONFIG,
    )
    package(
        utils,
        full,
        {"usr/bin/nvidia-smi": programs / "nvidia-smi"},
        sole="nvidia-smi",
        depends=[f"{compute} (>= {version})"],
    )
    for suffix in ("", "-open"):
        source, dkms = f"nvidia-kernel-source-{series}{suffix}", f"nvidia-dkms-{series}{suffix}"
        sources = module_sources(version, is_open=bool(suffix))
        package(
            source,
            full,
            {f"usr/src/nvidia-{version}/{name}": text for name, text in sources.items()},
            sole="nvidia-kernel-source",
        )
        package(
            dkms,
            full,
            sole="nvidia-dkms-kernel",
            depends=["dkms", f"{source} (= {full})", *at_version(common, version)],
            postinst=f'[ "$1" != configure ] || /usr/lib/dkms/common.postinst nvidia {version}',
            prerm=f"dkms remove -m nvidia -v {version} --all || true",
        )
        parts = (common, compute, utils, source, dkms)
        meta = f"nvidia-driver-{series}{suffix}"
        package(meta, full, depends=[f"{part} (>= {version})" for part in parts])


def at_version(name, version):
    return f"{name} (<= {version}-1)", f"{name} (>= {version})"


def prebuilt(version, series, revision, suffix, ofed_symbols):
    """These have the kernel's version. Only their dependencies tell which driver they hold."""
    folder = scratch()
    for name, text in module_sources(version, is_open=bool(suffix)).items():
        (folder / name).write_text(text)
    modules = make_modules(folder, f"OFED_SYMBOLS={ofed_symbols}")
    name = f"linux-modules-nvidia-{series}{suffix}"
    upload = f"{KERNEL.removesuffix('-amd64').replace('+', '.')}.1+{versions.ALL.index(version)}"
    common = at_version(f"nvidia-kernel-common-{series}", version)
    place = f"lib/modules/{KERNEL}/kernel/nvidia-{series.replace('-server', 'srv')}{suffix}"
    package(
        f"{name}-{KERNEL}",
        upload,
        {f"{place}/{module.name}": module for module in modules},
        depends=[f"linux-image-{KERNEL}", *common],
        postinst=DEPMOD,
        postrm=DEPMOD,
    )
    package(
        f"{name}-amd64",
        upload,
        provides=[f"nvidia-dkms-{series}{suffix} (= {version}-{revision})"],
        depends=[f"{name}-{KERNEL} (= {upload})", *common],
    )


def companions(version, branch):
    if version != versions.LACKS_FABRIC_MANAGER:
        run("sh", STAND_INS / "fabricmanager/package.sh", version, folder=REPOSITORY)
    has_suffix = int(branch) < 580
    package(
        f"libnvidia-nscq-{branch}" if has_suffix else "libnvidia-nscq",
        f"{version}-1",
        {"usr/share/nvidia/nscq/version": f"{version}\n"},
        sole="libnvidia-nscq",
        provides=[] if has_suffix else [f"libnvidia-nscq-{branch}"],
        triggers=LDCONFIG,
    )


def main():
    REPOSITORY.mkdir()
    ofed_symbols = network_driver()
    for version in versions.ALL:
        branch, programs = version.partition(".")[0], user_space(version)
        ubuntus = f"{branch}-server", "0ubuntu0.22.04.1"
        driver(version, *ubuntus, programs)
        driver(version, branch, "0ubuntu1", programs)
        companions(version, branch)
        if version != versions.DOES_NOT_BUILD:
            prebuilt(version, *ubuntus, "", ofed_symbols)
        if version in versions.GOOD:
            prebuilt(version, *ubuntus, "-open", ofed_symbols)
    run("sh", "-c", "dpkg-scanpackages --multiversion . >Packages", folder=REPOSITORY)
    run("tar", "-cf", "repository.tar", "-C", REPOSITORY, ".")


if __name__ == "__main__":
    main()
