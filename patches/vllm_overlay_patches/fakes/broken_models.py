"""Makes models unimportable, as a missing kernel or a newer library does."""

import sys
from collections.abc import Callable
from types import SimpleNamespace


class Broken(Exception):
    pass


def break_imports(is_broken: Callable[[str], bool]) -> None:
    def find_spec(name: str, *_: object) -> None:
        if is_broken(name):
            raise Broken(f"imports {name}")

    sys.meta_path.insert(0, SimpleNamespace(find_spec=find_spec))


def break_models(*modules: str) -> None:
    """This also works for models that have already been imported."""
    for name in [each for each in sys.modules if f"{each}.".startswith(tuple(f"{m}." for m in modules))]:
        del sys.modules[name]
    break_imports(modules.__contains__)
