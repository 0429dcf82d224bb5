"""Finds the real programs that tests and benchmarks run, installing them from conda-forge if it can."""

import functools
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

KUBERNETES = os.environ.get("KUBERNETES_VERSION", "1.34")  # of the servers that are fetched
PACKAGES = {
    "etcd": "etcd",
    "nginx": "nginx",
    "kube-apiserver": f"kubernetes-server={KUBERNETES}",
    "kube-controller-manager": f"kubernetes-server={KUBERNETES}",
    "kube-scheduler": f"kubernetes-server={KUBERNETES}",
    "kubectl": "kubernetes-client=1.34",
}
INSTALLED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "labelcache-tools")


class Missing(Exception):
    pass


@functools.cache
def minor_version():
    """That of the kube-apiserver in use: 34 for 1.34.3."""
    return int(re.search(r"v1\.(\d+)", subprocess.check_output([program("kube-apiserver"), "--version"], text=True))[1])


def program(name):
    if name not in PACKAGES:  # conda-forge's Prometheus has no promtool
        if found := shutil.which(name):
            return found
        raise Missing(f"{name} was not found: put it on PATH, from a Prometheus release or your system's package")
    prefix = _prefix_for(PACKAGES[name])
    folders = [os.environ.get("KUBEBUILDER_ASSETS"), os.environ.get("PATH"), str(prefix / "bin")]
    installer = _installer()
    if installer and name == "kubectl":  # its rules vary by version, and a cloud's own is a wrapper around several
        folders = [str(prefix / "bin")]
    path = os.pathsep.join(filter(None, folders))
    cause = "install micromamba or conda so that it is fetched"
    if installer and not shutil.which(name, path=path):
        cause = f"mend the install from conda-forge ({_install(PACKAGES[name])})"
    if found := shutil.which(name, path=path):
        return found
    raise Missing(f"{name} was not found: put it on PATH or in $KUBEBUILDER_ASSETS, or {cause}")


def conda_forges(library):
    """The folder of a Python package as conda-forge builds it."""
    packages = library, f"python={sys.version_info.major}.{sys.version_info.minor}"
    pattern = f"lib/python*/site-packages/{library}"
    cause = "install micromamba or conda"
    if _installer() and not any(_prefix_for(*packages).glob(pattern)):
        cause = _install(*packages)
    for found in _prefix_for(*packages).glob(pattern):
        return found
    raise Missing(f"conda-forge's {library} was not fetched: {cause}")


def published(requirement):
    """A folder that has this version of a Python package, and what it needs."""
    folder = _prefix_for(requirement, f"python={sys.version_info.major}.{sys.version_info.minor}")
    if not folder.exists():
        shutil.rmtree(unfinished := folder.with_name(f"{folder.name}-unfinished"), ignore_errors=True)
        subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--target", unfinished, requirement], check=True)
        unfinished.rename(folder)
    return folder


def _installer():
    return shutil.which("micromamba") or shutil.which("conda")


def _prefix_for(*packages):
    return INSTALLED / "-".join(packages).replace("=", "-")


def _install(*packages):
    """Gives the end of the installer's complaints."""
    prefix = _prefix_for(*packages)
    shutil.rmtree(prefix, ignore_errors=True)  # an interrupted install
    command = [_installer(), "create", "-y", "-q", "-p", prefix, "--override-channels", "-c", "conda-forge"]
    return subprocess.run([*command, *packages], capture_output=True, text=True).stderr.strip()[-300:]
