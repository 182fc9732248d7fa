"""Renames the local variables in vLLM's functions, as a vendor's fork might, and changes nothing else."""

import ast
import inspect
import tempfile
from pathlib import Path
from unittest import mock

from vllm_overlay_patches.compat import code

SUFFIX = "_renamed"
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def rename_locals(modules):
    """Changes the modules' loaded functions, and every source that a probe reads from now on."""
    for module in modules:
        classes = [each for each in vars(module).values() if isinstance(each, type)]
        for value in [each for owner in (module, *classes) for each in vars(owner).values()]:
            function = value.__func__ if type(value) in (staticmethod, classmethod) else value
            if inspect.isfunction(function) and function.__module__ == module.__name__:
                _rename_in_bytecode(inspect.unwrap(function))
    locate = code.locate
    mock.patch.object(code, "locate", lambda module: _renamed_copy(locate(module))).start()
    code.source_of.cache_clear()


def _rename_in_bytecode(function):
    if inspect.isfunction(function):
        stock = function.__code__
        kept = {*inspect.signature(function).parameters, *stock.co_cellvars}
        names = tuple(name if name in kept else name + SUFFIX for name in stock.co_varnames)
        function.__code__ = stock.replace(co_varnames=names)


def _renamed_copy(file):
    if not (file and file.endswith(".py")):
        return file
    with tempfile.NamedTemporaryFile(suffix=".py", delete=False) as copy:
        copy.write(renamed(Path(file).read_bytes()))
    return copy.name


def renamed(source):
    places, lines = set(), source.splitlines(keepends=True)
    for function in (node for node in ast.walk(ast.parse(source)) if isinstance(node, _FUNCTIONS)):
        nodes = list(ast.walk(function))
        names = [node for node in nodes if isinstance(node, ast.Name)]
        assigned = {node.id for node in names if isinstance(node.ctx, ast.Store)}
        assigned -= {node.arg for node in nodes if isinstance(node, ast.arg)}
        places |= {(node.lineno - 1, node.col_offset, node.id) for node in names if node.id in assigned}
    for row, column, name in sorted(places, reverse=True):
        if lines[row][column:].startswith(name.encode()):  # older Pythons misplace names in f-strings
            # The reversed name shares no prefix with the old one, which a search could still find.
            lines[row] = lines[row][:column] + b"_" + name[::-1].encode() + lines[row][column + len(name) :]
    return b"".join(lines)
