"""Real images, built and run by buildah. The bases are made here, so no registry is needed."""

import json
import os
import shutil
from pathlib import Path

from tests.support import PROJECT, QUIET_AND_LOCAL
from tests.support.installs import SITE_PACKAGES, UV, run

DEBIAN_PACKAGES = "/usr/local/lib/python3.11/dist-packages"
USER = "1000:1000"
ENTRYPOINT = ["vllm", "serve"]
# Copying vLLM into a layer takes 35 GB and several minutes, so by default the base links to a mount.
_VLLM_IN_A_LAYER = os.environ.get("OVERLAY_TEST_FULL_BASE") == "1"
_MOUNT = () if _VLLM_IN_A_LAYER else ("--volume", f"{SITE_PACKAGES}:/mnt:ro")
_PATH = "/opt/venv/bin:/usr/local/bin:/usr/sbin:/usr/bin"
_CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"


class Store:
    def __init__(self, folder):
        self._buildah = ["buildah", "--root", folder / "root", "--runroot", folder / "run"]
        self._buildah += ["--storage-driver", "overlay"]
        self._variables = {"BUILDAH_ISOLATION": "chroot", "TMPDIR": str(folder)}

    def __call__(self, *arguments, check=True):
        return run(*self._buildah, *arguments, check=check, cwd=PROJECT, **self._variables)

    def container(self, image):
        return self("from", "--pull-never", image).stdout.strip()

    def mount(self, container):
        return Path(self("mount", container).stdout.strip())

    def commit(self, container, image, *settings):
        self("config", *settings, container)
        self("commit", "--rm", "--disable-compression", container, image)

    def build(self, image, base, check=True):
        options = ("--pull-never", "--build-arg", f"BASE={base}", "-t", image, *_MOUNT)
        return self("build", "-f", "build/Containerfile", *options, ".", check=check)

    def run(self, image, *command, options=(), user=USER):
        container = self.container(image)
        try:
            return self("run", "--user", user, *_MOUNT, *options, container, "--", *command).stdout
        finally:
            self("rm", container)

    def configuration(self, image):
        return json.loads(self("inspect", "--type", "image", image).stdout)["OCIv1"]

    def files(self, image):
        """Each path's owner and mode, and each file's size and time."""
        container = self.container(image)
        listing = ("-type", "d", "-printf", "%P %U:%G %m\\n", "-o", "-printf", "%P %U:%G %m %s %Ts\\n")
        try:
            return set(run("find", self.mount(container), *listing).stdout.splitlines())
        finally:
            self("rm", container)


def make_debian(store):
    """Debian 12, whose own Python 3.11 gets this environment's official vLLM."""
    container = store.container("scratch")
    root = store.mount(container)
    run("debootstrap", "--variant=minbase", "--include=python3,python3-venv", "bookworm", root)
    shutil.rmtree(root / "var/cache/apt/archives")
    shutil.copy(_CERTIFICATES, root / _CERTIFICATES.lstrip("/"))  # the host may reach PyPI through a proxy
    store("run", container, "--", "/usr/sbin/useradd", "--uid", "1000", "server")
    trust = [each for name in ("PIP_CERT", "SSL_CERT_FILE") for each in ("--env", f"{name}={_CERTIFICATES}")]
    store.commit(container, "without-vllm", "--env", f"PATH={_PATH}", *trust)
    container = store.container("without-vllm")
    packages = store.mount(container) / DEBIAN_PACKAGES.lstrip("/")
    packages.mkdir(parents=True, exist_ok=True)
    ours = ("vllm_overlay", "_virtualenv", "__pycache__")
    for entry in SITE_PACKAGES.iterdir():
        if entry.name.startswith(ours):
            continue
        if _VLLM_IN_A_LAYER:
            run("cp", "--archive", entry, packages)
        else:
            (packages / entry.name).symlink_to(f"/mnt/{entry.name}")
    variables = [each for pair in QUIET_AND_LOCAL.items() for each in ("--env", "=".join(pair))]
    store.commit(container, "debian", "--entrypoint", json.dumps(ENTRYPOINT), *variables)


def make_environment(store, image):
    """A virtual environment that sees Debian's packages, which spares a second copy of vLLM."""
    container = store.container("debian")
    root = store.mount(container)
    if image == "uv":
        shutil.copy(UV, root / "usr/local/bin/uv")
        run("rm", "-r", "pip", cwd=root / DEBIAN_PACKAGES.lstrip("/"))
        store("run", container, "--", "uv", "venv", "--offline", "--system-site-packages", "/opt/venv")
        # Too old to build the wheel, so the build has to use uv.
        store("run", container, "--", "uv", "pip", "install", "--python", "/opt/venv", "setuptools==70.0.0")
    else:
        store("run", container, "--", "python3", "-m", "venv", "--system-site-packages", "/opt/venv")
        store("run", container, "--", "chown", "-R", USER, "/opt/venv")
    store.commit(container, image, "--user", USER if image == "venv" else "root")


def require_tools():
    missing = [tool for tool in ("buildah", "debootstrap") if not shutil.which(tool)]
    assert not missing and os.geteuid() == 0, "these tests need root, buildah and debootstrap"
