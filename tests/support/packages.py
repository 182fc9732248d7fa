"""Private patch packages and toy modules, made for one test."""

import contextlib
import importlib
import logging
import sys
import textwrap
from types import ModuleType

from vllm_overlay import Hook, Patch, patch_statuses

SHOP = """
LIMIT = 3

def price(amount):
    return amount

class Till:
    def total(self, amount):
        return amount

    @staticmethod
    def tax(amount):
        return amount

    @classmethod
    def brand(cls):
        return cls.__name__

class SelfService(Till):
    pass
"""


def write_modules(folder, **sources):
    """Two underscores in a name make a folder."""
    for name, source in sources.items():
        file = folder / f"{name.replace('__', '/')}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(source))
    importlib.invalidate_caches()


def write_distribution(folder, **entry_points):
    info = folder / "private_patches-1.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: private-patches\nVersion: 1\n")
    lines = [f"{name} = {reference}" for name, reference in entry_points.items()]
    (info / "entry_points.txt").write_text("\n".join(["[vllm_overlay.patches]", *lines]))


def install(folder, *patches, **entry_points):
    """Makes `shop`, `depot` and the patches findable in this process, which must be the test's own."""
    sys.modules["private_patches"] = ModuleType("private_patches")
    sys.modules["private_patches"].PATCHES = patches
    write_modules(folder, shop=SHOP, depot=SHOP)
    write_distribution(folder, private="private_patches:PATCHES", **entry_points)
    sys.path.insert(0, str(folder))


def plus(extra):
    return lambda original: lambda *args: original(*args) + extra


def adding(extra, path="price"):
    return lambda target: target.wrap(path, plus(extra))


def raising(error):
    def fix(target):
        raise error

    return fix


def toy_patch(*hooks, name="toy", **declared):
    hooks = hooks or [Hook("shop", adding(1))]
    return Patch(name=name, summary="adds to the price", hooks=hooks, **declared)


def load(*names):
    return [importlib.import_module(name) for name in names][-1]


def status_of(name="toy"):
    return next(status for status in patch_statuses() if status.name == name)


@contextlib.contextmanager
def logged(logger="vllm_overlay"):
    lines = []
    handler = logging.Handler()
    handler.emit = lambda record: lines.append(record.getMessage())
    logging.getLogger(logger).addHandler(handler)
    try:
        yield lines
    finally:
        logging.getLogger(logger).removeHandler(handler)
