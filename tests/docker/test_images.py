"""What can be known of the images without a Docker engine."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement

from gpucorrect.cli.correct import correct
from gpucorrect.datasets import simulate
from gpucorrect.io import read_input

ROOT = Path(__file__).resolve().parents[2]
DOCKER = ROOT / "docker"
STRANGER = 54321

needs_registry = pytest.mark.skipif(not os.environ.get("CI"), reason="downloads packages: set CI=true")


def instructions(image):
    text = (DOCKER / f"{image}.Dockerfile").read_text().replace("\\\n", " ")
    return [tuple(line.split(maxsplit=1)) for line in text.splitlines() if line and not line.startswith("#")]


def pins(image):
    return dict(line.split("==") for line in (DOCKER / f"requirements-{image}.txt").read_text().split())


def context():
    """The files that .dockerignore lets through."""
    allowed = [line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")]
    found = [file for pattern in allowed for path in ROOT.glob(pattern) for file in (path, *path.rglob("*"))]
    return {file.relative_to(ROOT) for file in found if file.is_file() and "__pycache__" not in file.parts}


@pytest.mark.parametrize("image", ["cpu", "gpu"])
def test_dockerfile(image):
    last = dict(instructions(image))
    assert re.fullmatch(r"python:\d+\.\d+\.\d+-slim-\w+|rapidsai/base:\d\d\.\d\d-cuda\d+-py[\d.]+", last["FROM"])
    assert int(last["USER"].partition(":")[0]) > 0
    assert json.loads(last["ENTRYPOINT"]) == ["gpucorrect"]  # no shell, which would swallow SIGTERM
    copied = [Path(name) for word, rest in instructions(image) if word == "COPY" for name in rest.split()[:-1]]
    assert set(copied) - {Path()} <= context()


@pytest.mark.parametrize("image", ["cpu", "gpu"])
def test_pins_meet_the_projects_requirements(image):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    from_base = (DOCKER / "from-rapids.txt").read_text().split() if image == "gpu" else []
    for requirement in map(Requirement, project["dependencies"]):
        if not any(re.match(pattern, f"{requirement.name}==") for pattern in from_base):
            assert pins(image).get(requirement.name, "0") in requirement.specifier, f"{requirement}: run docker/lock.sh"


def test_compose_job():
    job = yaml.safe_load((DOCKER / "compose.yaml").read_text())["services"]["correct"]
    assert (DOCKER / job["build"]["context"] / job["build"]["dockerfile"]).is_file()
    assert job["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]
    assert correct.make_context(job["command"][0], job["command"][1:]).params["device"] == "cuda"


@needs_registry
def test_the_gpu_pins_resolve_with_rapids():
    release, cuda, python = re.search(r":([\d.]+)-cuda(\d+)-py([\d.]+)", dict(instructions("gpu"))["FROM"]).groups()
    base = [f"{name}=={release}.*" for name in (f"cuml-cu{cuda}", f"pylibcugraph-cu{cuda}", "dask-cuda")]
    command = [sys.executable, "-m", "uv", "pip", "compile", "-", "pyproject.toml", "docker/requirements-gpu.txt"]
    command += ["--extra", "rapids", "--python-version", python, "--python-platform", "x86_64-manylinux_2_34"]
    result = subprocess.run(command, cwd=ROOT, input="\n".join(base), text=True, capture_output=True)
    assert result.returncode == 0, result.stderr
    assert f"torch=={pins('gpu')['torch']}" in result.stdout


@needs_registry
def test_installing_beside_rapids_26_2_upgrades_nothing():
    """The versions of a hosted notebook. pylibcugraph is left out: PyPI has only a stub of that release."""
    held = ["numpy==2.1.3", "numba==0.61.2", "cupy-cuda12x==14.0.1", "cuml-cu12==26.2.*"]
    command = [sys.executable, "-m", "uv", "pip", "compile", "-", "pyproject.toml", "--extra", "cuda12"]
    command += ["--python-version", "3.12", "--python-platform", "x86_64-manylinux_2_34"]
    result = subprocess.run(command, cwd=ROOT, input="\n".join(held), text=True, capture_output=True)
    assert result.returncode == 0, result.stderr


@pytest.fixture
def image_root():
    """pytest's own folders are closed to other users."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)


def under(root, instruction):
    return re.sub(r"(?<=[\s=])(?=/(opt|src|cache|data|usr/local)\b)", str(root), f" {instruction}").strip()


def test_any_user_may_run_the_conda_of_the_gpu_image(image_root):
    """rapidsai/base copies it with --chown=root:conda --chmod=770, and then installs into it."""
    conda = image_root / "opt" / "conda"
    (conda / "bin").mkdir(parents=True)
    for name in ("python", "later"):
        (conda / "bin" / name).touch(0o644)
    for path in (conda, conda / "bin", conda / "bin" / "python"):
        path.chmod(0o770)
    untouched = (conda / "bin" / "later").stat().st_ctime_ns
    for word, rest in instructions("gpu"):
        if word == "RUN" and "python" not in rest and "pip" not in rest:
            subprocess.run(under(image_root, rest), shell=True, check=True)
    assert {path.stat().st_mode & 0o007 for path in (conda, conda / "bin", conda / "bin" / "python")} == {0o005}
    assert (conda / "bin" / "later").stat().st_ctime_ns == untouched


def base_python(root):
    """This interpreter, copied to where any user can run it if it is in a private folder."""
    prefix = Path(sys.base_prefix)
    if all(folder.stat().st_mode & 0o001 for folder in (prefix, *prefix.parents)):
        return prefix
    unneeded = shutil.ignore_patterns("site-packages", "test", "*.a", "*.opt-?.pyc")
    return shutil.copytree(prefix, root / "python", symlinks=True, ignore=unneeded)


def replay(root):
    """Carry out the CPU image's instructions under `root`. Returns the environment of a container."""
    python = base_python(root)
    settings = {"PATH": f"{python}/bin:/usr/bin:/bin", "LD_LIBRARY_PATH": f"{python}/lib"}
    for word, rest in instructions("cpu"):
        rest = under(root, rest)
        if word == "COPY":
            *sources, target = rest.split()
            for file in context() if sources == ["."] else map(Path, sources):
                (copy := Path(target, file if sources == ["."] else file.name)).parent.mkdir(
                    parents=True, exist_ok=True
                )
                shutil.copyfile(ROOT / file, copy)
        elif word == "RUN":
            inherited = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
            command = re.sub(r"^python\b", f"python3.{sys.version_info.minor}", rest)
            subprocess.run(command, shell=True, check=True, cwd=root, env=inherited | settings, umask=0o022)
        elif word == "ENV":
            settings |= dict(pair.split("=") for pair in rest.replace("$PATH", settings["PATH"]).split())
    return settings


@needs_registry
@pytest.mark.skipif(
    not dict(instructions("cpu"))["FROM"].startswith(f"python:3.{sys.version_info.minor}."),
    reason="the pins are for the image's Python",
)
def test_the_cpu_image_runs_for_a_stranger_with_nowhere_to_cache(image_root):
    settings = replay(image_root)
    shutil.rmtree(image_root / "src")
    data, scratch = image_root / "data", image_root / "tmp"
    simulate(300, 2, n_genes=100).write_h5ad(data / "in.h5ad")
    (data / "in.h5ad").chmod(0o444)
    scratch.mkdir()
    scratch.chmod(0o1777)
    (image_root / "home").mkdir(0o555)
    for folder in (image_root / "cache", *(image_root / "opt").glob("**/site-packages/gpucorrect/**/")):
        folder.chmod(0o555)
    result = subprocess.run(
        [
            *json.loads(dict(instructions("cpu"))["ENTRYPOINT"]),
            "correct",
            "in.h5ad",
            "-o",
            "out.h5ad",
            "--summary",
            "-",
        ],
        cwd=data,
        env=settings | {"HOME": str(image_root / "home"), "TMPDIR": str(scratch)},
        text=True,
        capture_output=True,
        **({"user": STRANGER, "group": STRANGER, "extra_groups": []} if os.geteuid() == 0 else {}),
    )
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["status"] == "ok"
    assert not re.search(r"[\r\x1b]|Warning", result.stderr)
    assert read_input(data / "out.h5ad").layers["canek"].shape == (300, 100)
