"""What every patch must stand. A patch is in this suite by being declared."""

import contextlib
import gc
import importlib
import inspect
import os
import random
import sys
import tempfile
from functools import partial
from unittest import mock

import pytest

import environments
from tests.support import RELEASE
from tests.support.catalogue import PATCHES, is_needed
from tests.support.packages import logged, status_of
from tests.support.places import ADDED, WATCHING, places_of
from tests.support.renaming import rename_locals
from tests.support.switches import settings, stock
from tests.support.zygotes import MARKER_FOR_PRELOAD, run_in_fork
from vllm_overlay import ClearerError, NotTried, patch_statuses, runtime
from vllm_overlay.callbacks import chain_of
from vllm_overlay.patch import resolve

# A patch stays on under a subclass's own version of these methods, or of any method of these classes.
UNWATCHED = {
    # Other objects in the process still need it.
    "gdn-draftless-state": {"GDNAttentionMetadataBuilder"},
    "gdn-gate-order": {"_forward_core"},
    "triton-cache": {"FileCacheManager"},
    "triton-crash": {"ApplyRotaryEmb"},
    "stale-stop-ids": {"SamplingParams"},
    "grammar-isolation": {"EngineCoreProc", "SamplingParams"},
    "grammar-termination": {"XgrammarGrammar"},
    # An engine with another scheduler has no recovery, and says so.
    "engine-recovery": {"Scheduler", "NewRequestData"},
    "engine-restart": {"EngineCoreProc", "CoreEngineProcManager", "AsyncLLM", "StatLoggerManager"},
    # A standby that they keep from starting says so.
    "engine-standby": {"EngineCoreProc"},
    # Without these it is as safe, and only refuses later, counts less or imports more.
    "sampler-limits": {"AsyncLLM", "OpenAIServingResponses"},
    "error-replies": {"OpenAIServingResponses", "AnthropicServingMessages"},
    "client-errors": {"AnthropicServingMessages"},
    "request-checks": {"OpenAIServingCompletion", "AsyncLLM"},
    "request-containment": {"EngineCore"},
    "lazy-warmups": {"ModelConfig"},
    # A prestarted engine that nobody asks for ends by itself.
    "head-start": {"ServeSubcommand", "CoreEngineProcManager"},
    # It then cannot tell that a worker runs without the patch, which rank-agreement reports too.
    # A runner that names no drafter keeps vLLM's groups, and vLLM's check of them.
    "kv-page-size": {"Executor", "GPUModelRunner"},
    "kv-capacity": {"Executor"},
    # Other objects in the process still need it.
    "batch-rows": {"InputBatch"},
    "dummy-runs": {"BlockTable", "BlockTables", "_dummy_run"},
    "media-cache-misses": {"LRUCache"},
    "nan-logits": {"Sampler", "RejectionSampler"},
    "graph-dispatch": {"_may_reorder_batch"},
    "send-buffers": {"MsgpackEncoder", "EngineCoreProc"},
    "image-sizes": {"EncoderCacheManager"},
    # A subclass that has its own is not the code with the fault.
    "media-features": {"ServingTokens"},
    "media-options": {"MossAudioProcessingInfo"},
    "kv-transfer-params": {"AsyncLLM"},
    "graph-outputs": {"AllPool"},
    "mamba-block-chunks": {"VllmConfig"},
    "mamba-speculation": {"EngineArgs"},
    "media-cache": {"MultiModalProcessorSenderCache", "MultiModalReceiverCache"},
    "image-orientation": {"ImageMediaIO"},
    "stray-placeholders": {"get_mrope_input_positions"},
    "balanced-images": {"_parse_and_validate_image_input", "_encode_local_features"},
    "score-keys": {"ServingScores"},
    "stream-parity": {"OpenAIServingChat", "OpenAIServingResponses", "AnthropicServingMessages"},
    "parser-losses": {"ParserEngine", "MistralTokenizer", "Glm4MoeModelToolParser", "MinimaxM2ToolParser"}
    | {"DeepSeekV32ToolParser", "StreamingXMLToolCallParser"},
    # The other kinds of media still need it.
    "media-limits": {"HTTPConnection", "ImageMediaIO", "AudioMediaIO", "read_frames", "decode_frames"}
    | {"decode_torchcodec_frames"},
    # These only add to what is told.
    "engine-death": {"AsyncLLM", "OutputProcessor", "EngineCoreProc", "DPEngineCoreProc", "WorkerProc"}
    | {"XgrammarBackend", "MultiprocExecutor", "DPSupervisor"},
    "stuck-engine": {"WorkerProc"},
    "crash-reports": {"WorkerProc"},
}
THOROUGH = "OVERLAY_TEST_THOROUGH"
ONLY_ADD_NAMES = {"pixtral-imports"}


def switch(**variables):
    os.environ.update({f"VLLM_OVERLAY_{name.upper()}": ",".join(names) for name, names in variables.items()})
    runtime.load_as_plugin()


def unpatched(places):
    """Makes those places stock's for a while. Switching all the patches off and on would take a second."""
    holders = [name for name in applied() if set(places) & set(places_of(name))]
    return settings(VLLM_OVERLAY_DISABLE=",".join(holders))


def sample(choices, patch, size=2):
    """Without --full, each patch gets its own few of them, and the same ones in every run."""
    if os.environ[THOROUGH] == "True" or len(choices) <= size:
        return choices
    return random.Random(patch.name).sample(choices, size)


def cases_of(patch):
    """Those that stock fails here."""
    return [case for case in resolve(patch.reproduction) if patch.surely_affects(RELEASE, case.fails_on)]


def assert_clean(runs):
    def play(run):
        with contextlib.suppress(ClearerError, NotTried):  # test_reproductions.py says where these may be
            run()

    assert runs
    for run in dict.fromkeys(runs):
        if failure := run_in_fork(play, {"run": run}):
            pytest.fail(failure)


def assert_fixes(patch, at_most=None):
    assert status_of(patch.name).state == "applied", status_of(patch.name).reason
    assert_clean(sample([case.run for case in cases_of(patch)][:at_most], patch, size=1))


def applied():
    return {each.name for each in patch_statuses() if each.state == "applied"}


def alone(patch, places):
    switch(disable=set(PATCHES) - {patch.name, *patch.requires})
    assert applied() <= {patch.name, *patch.requires}
    assert_fixes(patch)


def left_out(patch, places):
    rest = {name for name in applied() - {patch.name} if patch.name not in PATCHES[name].requires}
    neighbours = [PATCHES[name] for name in sorted(rest) if set(places) & set(places_of(name))]
    switch(disable=[patch.name])
    assert rest <= applied() and not places_of(patch.name)
    assert_clean([case.control for case in cases_of(patch)][:1])
    triable = [each for each in neighbours if each.preload == patch.preload and cases_of(each)]
    for neighbour in sample(triable, patch):
        assert_fixes(neighbour, at_most=1)


def with_a_further_parameter_between_two_tracers(patch, places):
    def arrived(place, value):
        print(place, value, file=calls, flush=True)

    with tempfile.TemporaryFile("a+") as calls:
        with unpatched(places):
            in_python = [each for each in places if inspect.isfunction(inspect.unwrap(each.held()))]
            for place in in_python:
                place.add_parameter(partial(arrived, place))
                place.trace()
        unshared = [place for place in in_python if not chain_of(place.held())]
        for place in in_python:
            place.trace(**{ADDED: "sent"})
        start = calls.tell()  # a fix may have tried its target out
        assert_fixes(patch, at_most=2)
        # The cases may not reach a wrapper that is the patch's own, or any at all.
        for place in unshared or (in_python if calls.tell() == start else ()):
            run_in_fork(call_with_mocks, {"place": place})
        calls.seek(start)
        seen = set(calls.read().splitlines())
    assert {f"{each} sent" for each in unshared} <= seen <= {f"{each} sent" for each in in_python}
    assert seen or not in_python


def call_with_mocks(place):
    function = place.held().__get__(mock.MagicMock()) if isinstance(place.owner, type) else place.held()
    parameters = inspect.signature(function).parameters.values()
    function(*(mock.MagicMock() for each in parameters if each.default is each.empty))


def with_a_target_renamed(patch, places):
    def check(place):
        with logged() as warnings, unpatched(places):
            place.rename()
        # One that it requires may be the first to miss the target.
        first = next((name for name in patch.requires if place in required[name]), patch.name)
        assert status_of(first).state == "unrecognised" and not places_of(patch.name), str(place)
        assert len([each for each in warnings if f"{first} is not applied" in each]) == 1, str(place)

    required = {name: places_of(name) for name in patch.requires}
    with unpatched(places):
        renamable = [place for place in places if place.held() and place.name != "__init__"]
    # Outside its declared releases, a hook that finds nothing is rightly passed over.
    declared = {hook.module for hook in patch.hooks if patch.surely_affects(RELEASE, hook.found_in)}
    passed_over = {hook.module for hook in patch.hooks} - declared
    if renamable or ({each.name for each in places} != {"__init__"} and patch.name not in ONLY_ADD_NAMES):
        checks = [partial(check, each) for each in renamable if home_of(each) not in passed_over]
        assert_clean(sample(checks, patch))


def with_local_variables_renamed(patch, places):
    """A probe that no longer sees the fault must not take that for a fix, not even in one of the hooks."""
    before = hooks_in_force(patch)
    with stock():
        rename_locals({sys.modules[module] for module, _ in before})
    state = status_of(patch.name).state
    lacks_a_requirement = state == "off" and "unrecognised" in status_of(patch.name).reason
    assert state == "unrecognised" or lacks_a_requirement or hooks_in_force(patch) >= before


def hooks_in_force(patch):
    return {(each.hook.module, each.hook.fix) for each in runtime.trackers[patch.name]._hooks if each.made}


def home_of(place):
    return getattr(place.owner, "__module__", place.owner.__name__)


def with_a_target_overridden(patch, places):
    def build_a_subclass(owner, **methods):
        subclass = type("Plugins", (owner,), methods)
        subclass.__abstractmethods__ = frozenset()
        with contextlib.suppress(Exception):  # it is given no arguments and no config
            subclass()

    def check(place):
        build_a_subclass(place.owner, **{place.name: eval(f"lambda self: super().{place.name}()")})
        assert status_of(patch.name).state == "applied"
        build_a_subclass(place.owner, **{place.name: lambda self: None})
        unwatched = {place.owner.__name__, place.name} & UNWATCHED.get(patch.name, set())
        assert status_of(patch.name).state == ("applied" if unwatched else "unrecognised"), str(place)

    methods = [each for each in places if isinstance(each.owner, type) and callable(each.held())]
    for place in sample([each for each in methods if each.name not in WATCHING], patch):
        assert_clean([partial(check, place)])


def undone_and_applied_again(patch, places):
    with unpatched(places):
        originals = [place.held() for place in places]
        assert not [each for each in originals if "vllm_overlay" in source_file_of(each)]
    assert places_of(patch.name) == places
    assert_fixes(patch, at_most=1)
    with unpatched(places):
        assert [place.held() for place in places] == originals


def source_file_of(function):
    if inspect.ismodule(function):  # a lazy one would load, and replace itself
        return ""
    return getattr(getattr(function, "__code__", None), "co_filename", "")


CHECKS = (
    alone,
    left_out,
    with_a_further_parameter_between_two_tracers,
    with_a_target_renamed,
    with_a_target_overridden,
    undone_and_applied_again,
)


def in_its_fixture(name):
    """On the newest tested release that has its fault. `verify` runs on all."""
    marks = [getattr(pytest.mark, MARKER_FOR_PRELOAD[PATCHES[name].preload])]
    if name != "triton-source":  # whose fault is one Python's
        newest = [*filter(PATCHES[name].affects, environments.tested_releases())][-1]
        marks.append(pytest.mark.releases(newest.rpartition(".")[0]))
    return pytest.param(name, marks=marks)


@pytest.mark.parametrize("name", [in_its_fixture(name) for name in PATCHES if is_needed(name)])
def test_every_check(name, is_full_run):
    """One test, so that the patch's modules are imported once. Each check has a process of its own."""
    patch = PATCHES[name]
    switch(enable=[name])
    if "XPU" in patch.when.devices and patch.family == "gdn":
        importlib.import_module("vllm_overlay_patches.fakes.xpu").install()
    for module in [module for waiting, module in runtime.awaited_modules() if waiting == name]:
        importlib.import_module(module)
    resolve(patch.reproduction)
    places = places_of(name)
    assert runtime.trackers[name].made(), status_of(name)
    gc.freeze()
    os.environ[THOROUGH] = str(is_full_run)
    checks = (with_local_variables_renamed, *sample(CHECKS, patch))
    failures = {check.__name__: run_in_fork(check, {"patch": patch, "places": places}) for check in checks}
    if report := "".join(f"\n{check}:\n{why}" for check, why in failures.items() if why):
        pytest.fail(report)
