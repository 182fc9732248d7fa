"""What vLLM's code imports, for the patches that put those imports off."""

import ast
import dis
import inspect
from collections.abc import Iterable

from vllm_overlay import Function
from vllm_overlay_patches.compat.code import source_of


def modules_imported_by(function: Function) -> list[str]:
    instructions = dis.get_instructions(inspect.unwrap(function))
    return [each.argval for each in instructions if each.opname == "IMPORT_NAME"]


def imports_at_its_top(module: str, any_of: Iterable[str]) -> bool:
    return any(f"\nfrom {imported} " in source_of(module) for imported in any_of)


def words_in_quantization_claim(module: str) -> set[str]:
    """Returns the strings and constants in a model's `override_quantization_method`, without importing it."""
    try:
        tree = ast.parse(source_of(f"{module}.quant_config") or source_of(module))
    except (OSError, SyntaxError, ValueError):
        return set()
    functions = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
    claims = [each for each in functions if each.name == "override_quantization_method"]
    nodes = [node for claim in claims for statement in claim.body for node in ast.walk(statement)]
    texts = {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}
    return texts | {node.id for node in nodes if isinstance(node, ast.Name) and node.id.isupper()}
