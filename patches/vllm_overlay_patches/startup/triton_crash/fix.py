"""Moves the stage that turns LLVM IR into assembly out of the engine's process."""

import re
from typing import Any

from vllm_overlay import Function, Target, Unrecognised, warn_once
from vllm_overlay_patches.compat.probes import startup as probes

_STAGE = "llvm.translate_to_asm"
_GPU_TRIPLES = ("nvptx64-", "amdgcn-")
# The first sets an option of the whole process, which the generator sets too. The second edits one module.
_KNOWN_SETTERS = {"set_short_ptr", "set_nvvm_reflect_ftz"}


def generate_code_elsewhere(target: Target) -> None:
    probes.runs_llvm_in_process.require(target)
    library = str(target.module.__file__)
    backend = dir(target.get("nvidia")) if target.has("nvidia") else []
    if unknown := {name for name in backend if name.startswith("set_")} - _KNOWN_SETTERS:
        raise Unrecognised(f"Triton's {min(unknown)} may set an option that another process would lack")

    def isolated(stock_translate: Function) -> Function:
        def translate_to_asm(*args: Any, **kwargs: Any) -> Any:
            code = _generate(library, args) if _can_be_sent(args) and not kwargs else None
            return stock_translate(*args, **kwargs) if code is None else code

        return translate_to_asm

    target.wrap(_STAGE, isolated)


def _can_be_sent(arguments: tuple[Any, ...]) -> bool:
    values = [item for each in arguments for item in (each if type(each) is list else [each])]
    plain = all(type(value) in (str, bool, int) for value in values)
    return plain and len(arguments) > 2 and str(arguments[1]).startswith(_GPU_TRIPLES)


def _generate(library: str, arguments: tuple[Any, ...]) -> str | bytes | None:
    """Returns None if the stage has to run in this process."""
    # Most processes never compile, and need not pay for these.
    from vllm_overlay_patches.startup.triton_crash import processes
    from vllm_overlay_patches.startup.triton_crash.errors import CompilerCrash

    try:
        return processes.idle_or_new(library).generate(arguments)
    except processes.CannotStart as reason:
        warn_once(f"Triton compiles in place, as stock does, since no process could be started: {reason}")
        return None
    except processes.Stalled as stall:
        raise CompilerCrash(f"{_task(arguments)} {stall}") from None
    except processes.Died as death:
        first_death = f"{_task(arguments)} {death}"
    try:
        code = processes.Process(library).generate(arguments)
    except processes.CannotStart as reason:  # in place, this kernel might end the engine
        raise CompilerCrash(f"{first_death}. No process could be started for a retry: {reason}") from None
    except processes.Died as death:
        raise CompilerCrash(f"{first_death}. The retry, in a fresh process, {death}") from None
    warn_once(f"{first_death}. The retry, in a fresh process, finished")
    return code


def _task(arguments: tuple[Any, ...]) -> str:
    source, _, processor, *_ = arguments
    kernel = re.search(r'^define [^@\n]*_kernel [^@\n]*@"?([^("]+)', source, re.MULTILINE)
    return f"LLVM, compiling the Triton kernel {kernel[1] if kernel else '(unnamed)'} for {processor},"
