import json
import re
import shutil

import pytest
import yaml

import environments
from tests.container import images
from tests.support import PROJECT, RELEASE
from tests.support.installs import WHEEL, run

pytestmark = pytest.mark.releases("0.19")  # its Python is Debian's

STATUS = ("-m", "vllm_overlay", "status", "--check", "--json")
MANUAL = (PROJECT / "docs/containers.md").read_text()


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    images.require_tools()
    folder = tmp_path_factory.mktemp("images")
    folder.chmod(0o755)
    store = images.Store(folder)
    try:
        images.make_debian(store)
        yield store
    finally:
        store("rm", "--all")
        store("rmi", "--all", "--force")


@pytest.fixture(scope="module")
def built(store):
    store.build("on-debian", "debian")
    return "on-debian"


def assert_only_the_overlay_was_added(store, base, image):
    before, after = store.configuration(base), store.configuration(image)
    assert after["rootfs"]["diff_ids"][:-1] == before["rootfs"]["diff_ids"]
    for settings in (before["config"], after["config"]):
        settings.pop("Labels", None)  # buildah's version
    assert after["config"] == before["config"] and after["config"]["Entrypoint"] == images.ENTRYPOINT
    old, new = store.files(base), store.files(image)
    assert old - new == set()
    added = [line.split() for line in new - old]
    assert not [path for path, *_ in added if not re.search(r"vllm.overlay|-packages/__pycache__$", path)]
    assert sum(int(line[3]) for line in added if len(line) > 3) < 6 * 10**6


def test_on_an_externally_managed_python(store, built):
    assert "EXTERNALLY-MANAGED" in store.run("debian", "ls", "/usr/lib/python3.11")
    assert_only_the_overlay_was_added(store, "debian", built)


@pytest.mark.parametrize("base", ["venv", "uv"])
def test_on_a_virtual_environment(store, base):
    images.make_environment(store, base)
    store.build(f"on-{base}", base)
    assert_only_the_overlay_was_added(store, base, f"on-{base}")
    route = "import sys; print(sys.prefix, sys.modules['vllm_overlay_watcher'].route)"
    assert store.run(f"on-{base}", "python3", "-c", route).split() == ["/opt/venv", "pth"]


def test_verify_as_another_user_in_an_image_built_on_ours(store, built, tmp_path):
    (tmp_path / "Containerfile").write_text(f"FROM {built}\nUSER server\nRUN vllm-overlay --version\n")
    store("build", "--pull-never", "-t", "ours", tmp_path)
    patches = ("grammar-termination", "triton-crash")  # the second starts processes and writes files
    report = json.loads(store.run("ours", "vllm-overlay", "verify", "--json", *patches))
    results = {each["name"]: each["result"] for each in report["patches"]}
    assert report["vllm"] == RELEASE
    assert [results[name] for name in patches] == ["fixed", "clearer error"]


def test_a_base_that_cannot_have_an_active_overlay_fails_the_build(store, built):
    store.commit(store.container("debian"), "switched-off", "--env", "VLLM_OVERLAY=0")
    for base, why in (
        ("switched-off", "not active"),
        ("without-vllm", "has no vLLM"),
        (built, "already has"),
    ):
        result = store.build("refused", base, check=False)
        assert result.returncode and why in result.stderr


def test_the_bind_mount(store, tmp_path):
    [(target, variable)] = re.findall(r"mounted-overlay:(\S+)\" -e (\S+)", MANUAL)
    run(images.UV, "pip", "install", "--no-deps", "--target", tmp_path / "overlay", WHEEL)
    options = ("--volume", f"{tmp_path / 'overlay'}:{target}", "--env", variable)
    assert json.loads(store.run("debian", "python3", *STATUS, options=options))["route"] == "sitecustomize"


def test_the_pod(store, tmp_path):
    pod = yaml.safe_load(re.search(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)[1])["spec"]
    for volume in pod["volumes"]:
        (tmp_path / volume["name"]).mkdir()
        (tmp_path / volume["name"]).chmod(0o777)
    shutil.copy(WHEEL, tmp_path / "wheel/overlay.whl")

    def options(container):
        for mount in container["volumeMounts"]:
            mode = "ro" if mount.get("readOnly") else "rw"
            yield from ("--volume", f"{tmp_path / mount['name']}:{mount['mountPath']}:{mode}")
        for variable in container.get("env", ()):
            yield from ("--env", f"{variable['name']}={variable['value']}")

    [unpack], [server] = pod["initContainers"], pod["containers"]
    store.run("debian", *unpack["command"], options=options(unpack))
    status = json.loads(store.run("debian", "python3", *STATUS, options=options(server)))
    assert status["route"] == "sitecustomize"


def test_the_default_base_is_the_newest_tested_release():
    newest = list(environments.tested_releases())[-1]
    assert f"ARG BASE=vllm/vllm-openai:v{newest}\n" in (PROJECT / "build/Containerfile").read_text()
