"""The package works away from the checkout, with only what it declares."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.programs import Missing, conda_forges

ROOT = Path(__file__).parents[1]


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("git"), reason="git was not found: put it on PATH")
def test_installs_from_a_git_url_and_from_a_wheel(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    source, programs = tmp_path / "source", tmp_path / "venv" / "bin"
    shutil.copytree(ROOT / "labelcache", source / "labelcache")
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, source)
    run("git", "init", cwd=source)
    run("git", "add", ".", cwd=source)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "test", cwd=source)
    run(sys.executable, "-m", "venv", programs.parent, cwd=tmp_path)

    run(programs / "pip", "install", "--no-compile", f"git+{source.as_uri()}", cwd=tmp_path)
    assert "index:" in run(programs / "labelcache", "demo", cwd=tmp_path)

    run(programs / "pip", "wheel", "--no-deps", source, cwd=tmp_path)
    shutil.rmtree(source)
    run(programs / "pip", "install", "--no-deps", "--force-reinstall", *tmp_path.glob("*.whl"), cwd=tmp_path)
    code = "from labelcache import *; import labelcache, labelcache.testing; print(*labelcache.__path__)"
    installed = Path(run(programs / "python", "-c", code, cwd=tmp_path).strip())
    assert programs.parent in installed.parents and (installed / "py.typed").exists()


@pytest.mark.slow
@pytest.mark.parametrize("build", ["cffi", "conda-forge"])
def test_other_builds_of_zstandard(tmp_path, monkeypatch, build):
    if build == "cffi":
        monkeypatch.setenv("PYTHON_ZSTANDARD_IMPORT_POLICY", "cffi")
    else:
        try:
            (tmp_path / "zstandard").symlink_to(conda_forges("zstandard"))
        except Missing as missing:
            pytest.skip(str(missing))
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}{os.pathsep}{ROOT}")
    code = """if True:
        import labelcache, zstandard
        objects = [{"metadata": {"name": f"o{n:03}"}, "data": {"text": f"{n} " * 99}} for n in range(300)]
        print(labelcache.Store(objects).list() == objects, "multi_compress_to_buffer" in zstandard.backend_features)
    """
    assert run(sys.executable, "-c", code, cwd=tmp_path).split() == ["True", "False"]
    assert "index:" in run(sys.executable, "-m", "labelcache", "demo", cwd=tmp_path)
