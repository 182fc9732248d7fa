"""Each route, in a real environment, reaches every kind of process that vLLM starts."""

import json
import sys

import pytest

from tests.support.installs import WHEEL, Environment, run
from tests.support.packages import write_distribution, write_modules

PRIVATE_PATCH = """
from vllm_overlay import Hook, Patch
def fix(target):
    target.wrap("cdiv", lambda cdiv: lambda a, b: cdiv(a, b) + 100)
PATCH = Patch(name="marker", summary="shows itself", hooks=[Hook("vllm.utils.math_utils", fix)])
"""
FAMILY_OF_PROCESSES = """
import json, multiprocessing, sys

def patched(load_plugins):
    import vllm.utils.math_utils
    if load_plugins:
        from vllm.plugins import load_general_plugins
        load_general_plugins()
    return vllm.utils.math_utils.cdiv(1, 1) == 101

if __name__ == "__main__":
    load_plugins = sys.argv[1] == "plugin"
    seen = {"main": patched(load_plugins)}
    for method in ("fork", "spawn"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            seen[method] = pool.apply(patched, (load_plugins,))
    print(json.dumps([sys.modules["vllm_overlay_watcher"].route, seen]))
"""
LOADED_MODULES = "import sys; print(*sys.modules)"


@pytest.fixture(scope="module")
def mounted(tmp_path_factory):
    """An environment with vLLM but no overlay, and a folder that the overlay was installed into."""
    root = tmp_path_factory.mktemp("mounted")
    environment = Environment(root / "venv", with_vllm=True)
    environment.uv_install("--no-deps", "--target", root / "overlay", WHEEL)
    return environment, root / "overlay"


@pytest.mark.parametrize("route", ["pth", "sitecustomize", "plugin"])
def test_every_process_is_patched(mounted, tmp_path, route):
    environment, folder = mounted
    write_modules(tmp_path, marker=PRIVATE_PATCH, family=FAMILY_OF_PROCESSES)
    write_distribution(tmp_path, marker="marker")
    if route == "pth":
        environment = Environment(tmp_path / "venv", with_vllm=True)
        environment.uv_install("--no-deps", WHEEL)
    path = {"pth": "", "sitecustomize": folder / "vllm_overlay/autoload", "plugin": folder}[route]
    result = run(environment.python, tmp_path / "family.py", route, PYTHONPATH=str(path))
    assert json.loads(result.stdout.splitlines()[-1]) == [route, {"main": True, "fork": True, "spawn": True}]


@pytest.mark.releases("newest")
@pytest.mark.parametrize(("plugins", "active"), [("vllm_overlay", True), ("", False)])
def test_status_knows_when_the_plugin_is_the_only_route(mounted, plugins, active):
    environment, folder = mounted
    command = (environment.python, "-m", "vllm_overlay", "status", "--check", "--json")
    result = run(*command, check=False, PYTHONPATH=str(folder), VLLM_PLUGINS=plugins)
    report = json.loads(result.stdout)
    assert (result.returncode, report["active"], report["route"]) == (
        (0, True, "plugin") if active else (1, False, None)
    )


def test_the_shadowed_sitecustomize_runs_once(mounted, tmp_path):
    environment, folder = mounted
    write_modules(tmp_path, sitecustomize="print('theirs ran'); OWNER = 'theirs'")
    autoload = folder / "vllm_overlay/autoload"
    code = "import sitecustomize, sys; print(sitecustomize.OWNER, sys.modules['vllm_overlay_watcher'].route)"
    output = environment.evaluate(code, PYTHONPATH=f"{autoload}:{autoload}/:{tmp_path}")
    assert output.splitlines() == ["theirs ran", "theirs sitecustomize"]


def test_a_python_that_never_imports_vllm_loads_only_the_watcher(tmp_path):
    environment = Environment(tmp_path / "venv", with_vllm=False)
    (environment.site_packages / "another.pth").write_text("#")  # reading any .pth file may load a codec
    before = set(environment.evaluate(LOADED_MODULES).split())
    environment.uv_install("--no-deps", WHEEL)
    assert set(environment.evaluate(LOADED_MODULES).split()) - before == {"vllm_overlay_watcher"}


def test_activation_and_declarations_need_only_the_standard_library(tmp_path):
    environment = Environment(tmp_path / "venv", with_vllm=False)
    environment.uv_install("--no-deps", WHEEL)
    statuses = "(s for s in o.patch_statuses() if not s.reason.startswith('opt-in'))"
    code = f"import vllm_overlay as o; print({{(s.state.value, s.reason) for s in {statuses}}})"
    assert environment.evaluate(code) == "{('waiting', 'vllm is not imported')}"


@pytest.mark.releases("0.19")
def test_a_damaged_overlay_costs_one_warning(tmp_path):
    write_modules(tmp_path, vllm_overlay="raise OSError('half copied')")
    result = run(sys.executable, "-c", "import vllm.envs", PYTHONPATH=str(tmp_path))
    assert result.stderr.count("half copied") == 1
