"""Proxies that vLLM's backends get in place of their libraries. Outside a job they forward every call."""

import contextvars
import importlib
import pickle
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from vllm_overlay import Proceed, Target
from vllm_overlay_patches.grammar.isolation import compiling, heavy, helpers, jobs

_TIMED = "compile_regex_with_timeout"
Diversion = Callable[[Any], object]
"""Makes the replacement for an attribute, given a function that fetches the real one."""


class Diverted:
    """Nothing is fetched before it is used, since vLLM imports these libraries late."""

    def __init__(self, fetch: Callable[[], Any], /, **diversions: Diversion) -> None:
        self._fetch, self._diversions = fetch, diversions

    def __getattr__(self, name: str) -> Any:
        def fetch() -> Any:
            return getattr(self._fetch(), name)

        if name.startswith("_"):
            return fetch()
        return self._diversions[name](fetch) if name in self._diversions else fetch()


def divert_xgrammar(target: Target) -> None:
    # vLLM only wants to know whether these raise.
    parsers = ("from_regex", "from_ebnf", "from_lark", "from_json_schema", "from_structural_tag")
    checks = {name: _in_a_helper("xgrammar", f"Grammar.{name}", wants_result=False) for name in parsers}
    _divert(
        target,
        "xgr",
        "xgrammar",
        Grammar=partial(Diverted, **checks),
        GrammarCompiler=_compiler,
        GrammarMatcher=lambda fetch: partial(heavy.matcher, fetch()),
    )
    if target.has(_TIMED):
        target.at("vllm.v1.structured_output.utils").around(_TIMED, _within_the_job)


def divert_guidance(target: Target) -> None:
    _divert(target, "llguidance", "llguidance", LLMatcher=_checking_in_a_helper)


def divert_outlines(target: Target) -> None:
    to_regex = _in_a_helper("outlines_core.json_schema", "build_regex_from_schema")
    _divert(target, "json_schema", "outlines_core.json_schema", build_regex_from_schema=to_regex)
    _divert(target, "oc", "outlines_core", Index=_in_a_helper("outlines_core", "Index"))


def _divert(target: Target, name: str, library: str, **diversions: Diversion) -> None:
    """This avoids vLLM's lazy loader, which would put the real library back under the same name."""
    target.replace(name, Diverted(cache(partial(importlib.import_module, library)), **diversions))


def _compiler(fetch: Callable[[], Any]) -> object:
    return partial(heavy.Compiler, fetch()) if compiling.is_an_engines_process else fetch()


def _within_the_job(proceed: Proceed[object], fn: Callable[..., object]) -> object:
    return proceed(fn=partial(contextvars.copy_context().run, fn))


def _in_a_helper(module: str, path: str, wants_result: bool = True) -> Diversion:
    def call(job: jobs.Job, *args: object, **kwargs: object) -> object:
        arguments = pickle.dumps((args, kwargs))
        question = len(arguments), "call", module, path, arguments, wants_result
        try:
            return job.quickly(*question)
        except helpers.Died:
            return job.slowly(*question)[0]

    return lambda fetch: partial(call, job) if (job := jobs.current.get()) else fetch()


def _checking_in_a_helper(fetch: Callable[[], Any]) -> object:
    """This applies only to validation in the API server, where vLLM creates no matcher."""

    def validate(fetch_real: Callable[[], Any], grammar: str, tokenizer: object = None) -> object:
        verdict = ask(fetch_real)(grammar)
        # A tokenizer cannot be sent. By now the grammar is known to be harmless.
        return verdict if tokenizer is None else fetch_real()(grammar, tokenizer)

    ask: Any = _in_a_helper("llguidance", "LLMatcher.validate_grammar")
    if jobs.current.get() is None:
        return fetch()
    return Diverted(fetch, validate_grammar=lambda fetch_real: partial(validate, fetch_real))
