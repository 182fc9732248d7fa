"""A variable that vLLM sets between its imports and its engine's start must not cost the head start."""

import ast
import importlib.util
import re
from pathlib import Path

from vllm_overlay_patches.startup.head_start import variables

SETTING = re.compile(r"os\.environ(?:\.setdefault\('(\w+)'|\['(\w+)'\] = )")


def test_every_variable_that_a_gpu_platform_or_a_config_sets_is_in_time():
    vllm = Path(importlib.util.find_spec("vllm").origin).parent
    files = [
        *(vllm / "platforms" / f"{each}.py" for each in ("cuda", "rocm", "xpu")),
        *vllm.glob("config/*.py"),
    ]
    # What stands outside a class runs on import, in the prestarted engine too.
    classes = [
        node for file in files for node in ast.parse(file.read_text()).body if isinstance(node, ast.ClassDef)
    ]
    names = {"".join(found) for each in classes for found in SETTING.findall(ast.unparse(each))}
    assert "UCX_MEMTYPE_CACHE" in names
    assert list(variables.too_late({}, {}, dict.fromkeys(names, "1"), read=())) == []
