"""The wheel, the import, and a solver plug-in in a package of its own."""

import os
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import occufrl as oc

ROOT = Path(__file__).parents[2]
PLUG_IN = ROOT / "docs" / "solver-plug-in"


def python(code, *paths, cwd=None):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=environment, cwd=cwd, capture_output=True, text=True)


def install(project, folder):
    """Build the project's wheel and unpack it, which is all that installing a pure wheel does."""
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", str(folder)]
    subprocess.run(build, cwd=project, check=True, capture_output=True)
    [wheel] = folder.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder / "site")
    return folder / "site"


def test_importing_loads_no_heavy_library():
    heavy = {"numba", "cvxpy", "matplotlib", "pandas", "networkx", "gymnasium", "scipy.optimize"}
    result = python(f"import sys, occufrl; print({heavy} & set(sys.modules))")
    assert result.stdout.strip() == "set()", result.stderr


def test_the_wheel_works_outside_the_checkout(tmp_path):
    site = install(ROOT, tmp_path)
    assert (site / "occufrl" / "py.typed").exists()
    assert (site / "occufrl_solvers" / "py.typed").exists()
    code = (
        "import os, sys; os.environ['NUMBA_DISABLE_JIT'] = '1'\n"  # compiling is tested elsewhere
        "import occufrl.cli, occufrl_solvers; print(occufrl.__file__, occufrl_solvers.__file__)\n"
        "sys.argv[1:] = 'compare riverswim --horizon 3 --episodes 5 --seeds 1 --out out'.split()\n"
        "occufrl.cli.main()"
    )
    result = python(code, site, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert result.stdout.splitlines()[0].count(str(site)) == 2
    assert (tmp_path / "out" / "regret.csv").exists()


@pytest.fixture(scope="module")
def plug_in_site(tmp_path_factory):
    return install(PLUG_IN, tmp_path_factory.mktemp("plug-in"))


def test_a_plug_in_is_found_by_its_entry_point_and_conforms(plug_in_site):
    result = python("import occufrl as oc; print(len(oc.check_solver('damped')))", plug_in_site)
    assert result.stdout.strip() == "6", result.stderr


def test_the_docs_show_the_plug_in_as_it_is():
    page = (ROOT / "docs" / "extending.md").read_text("utf-8")
    assert (PLUG_IN / "damped_solver.py").read_text("utf-8") in page


def test_a_plug_in_may_not_reuse_a_name(tmp_path):
    metadata = tmp_path / "clash-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: clash\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[occufrl.solvers]\nnewton = clash:Newton\n")
    result = python("import occufrl as oc; oc.solving.solver_names()", tmp_path)
    assert "clash:Newton reuses the name 'newton'" in result.stderr


def test_kernels_compile_where_no_cache_folder_is_writable(tmp_path, monkeypatch):
    # A file stands where each folder would be made, which stops even the superuser.
    (tmp_path / "__pycache__").touch()
    for name in [name for name in os.environ if name.startswith("NUMBA_")]:
        monkeypatch.delenv(name)
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "__pycache__"))
    (tmp_path / "installed.py").write_text(
        "from occufrl.jit.compiling import kernel\n@kernel\ndef twice(x): return 2 * x\n"
    )
    result = python("import installed; print(installed.twice(21))", tmp_path, ROOT)
    assert result.stdout.strip() == "42", result.stderr
    assert result.stderr.count("set NUMBA_CACHE_DIR") == 1


def test_without_ecos_the_others_work_and_asking_for_it_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "ecos", None)
    polytope = oc.OccupancyPolytope(oc.LayeredMDP.bandit(2))
    with pytest.raises(oc.InputError, match="pip install ecos"):
        oc.solve(polytope, [0, 1], eta=1, solver="ecos")
    step = oc.solve(polytope, [0, 1], eta=1, constraints=[lambda q: q[0, 0] <= 0.5])
    assert step.occupancy[0] == pytest.approx([0.5, 0.5], abs=1e-6)


@pytest.mark.parametrize(
    ("version", "machine", "required"),
    [("3.12", "x86_64", True), ("3.11", "AMD64", True), ("3.13", "x86_64", False)]
    + [("3.12", machine, False) for machine in ("arm64", "aarch64")],
)
def test_ecos_is_required_only_where_it_has_a_wheel(version, machine, required):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    [ecos] = [one for one in map(Requirement, project["dependencies"]) if one.name == "ecos"]
    assert (
        ecos.marker.evaluate({"python_version": version, "platform_machine": machine}) == required
    )
