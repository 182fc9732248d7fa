"""Puts vllm_overlay.pth at the top of the wheel, which pyproject.toml cannot express."""

from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

PTH_LINE = 'import vllm_overlay_watcher; vllm_overlay_watcher.install("pth")\n'


class BuildWithPth(build_py):
    def run(self) -> None:
        super().run()
        # An editable wheel is packed from the install folder and ignores build_lib.
        root = self.get_finalized_command("install").install_lib if self.editable_mode else self.build_lib
        Path(root).mkdir(parents=True, exist_ok=True)
        Path(root, "vllm_overlay.pth").write_text(PTH_LINE)


setup(cmdclass={"build_py": BuildWithPth})
