"""Runs in the Containerfile's first stage: installs the overlay, checks it, and gathers its files.

The base may have pip, uv or neither, and may forbid both to touch its Python. So the wheel is unpacked here.
"""

import compileall
import importlib.util
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
from pathlib import Path

_SOURCE = Path(__file__).resolve().parent.parent
_COMMAND = "import sys\nfrom vllm_overlay.cli.main import main\nsys.exit(main())\n"


def main(layer: Path) -> None:
    if importlib.util.find_spec("vllm") is None:
        sys.exit(f"{sys.executable} has no vLLM. Name the base's Python that has: --build-arg PYTHON=...")
    if importlib.util.find_spec("vllm_overlay"):
        sys.exit(
            "The base already has the overlay, and a layer cannot remove it. Build on the base's own base."
        )
    os.umask(0o022)
    with tempfile.TemporaryDirectory() as scratch:
        command, *packages = _install(_build_wheel(Path(scratch)))
    quiet = {"VLLM_HOST_IP": "127.0.0.1", "VLLM_NO_USAGE_STATS": "1"}
    if subprocess.run([command, "status", "--check"], env=os.environ | quiet, check=False).returncode:
        sys.exit("The overlay is not active in this base, or a patch cannot apply; the report is above.")
    for path in (command, *packages):
        _gather(path, layer)


def _build_wheel(folder: Path) -> Path:
    """The first way needs no network. The others download setuptools."""
    python, pip_wheel = sys.executable, ["-m", "pip", "wheel", "--no-deps", "--wheel-dir", str(folder), "."]
    ways = [
        [[python, "-c", f"from setuptools.build_meta import build_wheel; build_wheel({str(folder)!r})"]],
        [[python, *pip_wheel]],
        [["uv", "build", "--wheel", "--python", python, "--out-dir", str(folder)]],
        [[python, "-m", "venv", str(folder / "venv")], [str(folder / "venv/bin/python"), *pip_wheel]],
    ]
    failures = []
    for way in ways:
        try:
            for step in way:
                subprocess.run(step, cwd=_SOURCE, capture_output=True, text=True, check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            failures.append(f"{error}\n{getattr(error, 'stderr', '')[-600:]}")
        else:
            return next(folder.glob("*.whl"))
    sys.exit("\n".join([*failures, "No wheel could be built: that takes setuptools 77, or a package index."]))


def _install(wheel: Path) -> list[Path]:
    """The command, and then each file or folder that site-packages gained."""
    packages, scripts = (Path(sysconfig.get_path(kind)).resolve() for kind in ("purelib", "scripts"))
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(packages)
        added = sorted({packages / name.partition("/")[0] for name in archive.namelist()})
    # A server's user may be unable to write bytecode, and would then compile at every start.
    for path in added[:]:
        if path.is_dir():
            compileall.compile_dir(path, quiet=1)
        elif path.suffix == ".py" and compileall.compile_file(path, quiet=1):
            added.append(Path(importlib.util.cache_from_source(str(path))))
    command = scripts / "vllm-overlay"
    scripts.mkdir(parents=True, exist_ok=True)
    command.write_text(f"#!{sys.executable}\n{_COMMAND}")
    command.chmod(0o755)
    with next(path / "RECORD" for path in added if path.suffix == ".dist-info").open("a") as record:
        record.write(f"{os.path.relpath(command, packages)},,\n")  # so that uninstalling removes it
    return [command, *added]


def _gather(path: Path, layer: Path) -> None:
    # COPY gives each folder on the way the owner and mode that it has in the layer.
    for folder in reversed(path.parents):
        twin, original = layer / folder.relative_to("/"), folder.stat()
        twin.mkdir(exist_ok=True)
        os.chown(twin, original.st_uid, original.st_gid)
        twin.chmod(original.st_mode)
    if path.is_dir():
        shutil.copytree(path, layer / path.relative_to("/"))
    else:
        shutil.copy2(path, layer / path.relative_to("/"))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
