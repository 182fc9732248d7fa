"""A function that several patches need has one owner, and compat's Protocols are true of this release."""

import contextlib
import importlib
import inspect
import pkgutil
import sys
from collections import defaultdict
from pathlib import Path

import pytest

from tests.support import RELEASE
from tests.support.catalogue import PATCHES
from tests.support.packages import status_of
from tests.support.places import WATCHING, places_of
from tests.support.switches import settings, stock
from vllm_overlay import Hook, Patch, runtime
from vllm_overlay.callbacks import chain_of
from vllm_overlay.versions import among

pytestmark = [pytest.mark.with_fakes, pytest.mark.mainly_on("0.19-")]


def hook_points():
    """Those of the shared package, and those that a patch keeps for itself."""
    from vllm_overlay_patches import hook_points as package

    for each in pkgutil.iter_modules(package.__path__):
        importlib.import_module(f"{package.__name__}.{each.name}")
    ours = [module for name, module in list(sys.modules.items()) if name.startswith("vllm_overlay_patches")]
    values = [
        each for module in ours for value in vars(module).values() for each in (value, *members_of(value))
    ]
    return [each for each in values if isinstance(each, package.HookPoint)]


def members_of(value):
    return value if type(value) is tuple else ()


def test_what_several_patches_need_is_a_hook_point_and_is_wrapped_once():
    with settings(VLLM_OVERLAY_ENABLE=",".join(PATCHES)):
        for _, module in runtime.awaited_modules():
            with contextlib.suppress(ImportError):  # in need of a device
                importlib.import_module(module)
        importlib.import_module("vllm_overlay_patches.fakes.xpu").install()
        users = defaultdict(list)
        for name in PATCHES:
            for place in places_of(name):
                users[place].append(name)
        shared = {place: place.held() for place, names in users.items() if len(names) > 1}
    paths = {path for each in hook_points() for path in each.paths}
    assert len(shared) > 5
    with stock():
        for place, held in shared.items():
            assert place.name in WATCHING or {str(place), place.name} & paths, (str(place), users[place])
            wrapper, original = (getattr(each, "__func__", each) for each in (held, place.held()))
            assert chain_of(wrapper) and wrapper.__wrapped__ is original, str(place)


def test_every_name_in_an_order_is_a_patch_or_a_label():
    from vllm_overlay_patches.hook_points import scheduler, web

    named = {name for each in hook_points() for name in each.order}
    assert named - PATCHES.keys() == {scheduler.IN_FLIGHT, web.BODY_CHECKS}


def test_a_method_is_replaced_on_an_instance_only_by_a_hook_point():
    from vllm_overlay_patches.fakes.simulation.history import OFFLOADING, Arrival, Setup, Text
    from vllm_overlay_patches.fakes.simulation.playing import Run

    run = Run(Setup(connector=OFFLOADING, async_scheduling=True))
    run.take(Arrival("one", (Text(2),)))
    run.core.step_fn()
    scheduler, cache = run.core.scheduler, run.core.scheduler.kv_cache_manager
    objects = [run.core, run.core.model_executor, scheduler, scheduler.connector, cache, cache.coordinator]
    objects += [scheduler.structured_output_manager, *cache.coordinator.single_type_managers]
    ours = [
        value
        for each in objects
        for name, value in vars(each).items()
        if callable(getattr(type(each), name, None)) and "fakes" not in getattr(value, "__module__", "")
    ]
    chains = [each._chain for each in hook_points()]
    assert ours and all(chain_of(each) and chain_of(each) in chains for each in ours), ours


def test_only_a_probe_says_that_a_patch_is_not_needed():
    import vllm_overlay_patches

    root = Path(vllm_overlay_patches.__file__).parent
    raising = [str(each.relative_to(root)) for each in root.rglob("*.py") if "NotNeeded(" in each.read_text()]
    # The other leaves out a hook under VLLM_OVERLAY=observe, where no patch counts as applied.
    assert sorted(raising) == ["common/refusals.py", "compat/probes/__init__.py"]


def test_the_protocols_name_what_this_release_has():
    from vllm_overlay_patches.compat import config, front_end, grammars, scheduler
    from vllm_overlay_patches.fakes.answers import ANSWER, asking_for
    from vllm_overlay_patches.fakes.engine import ScriptedEngine, admit
    from vllm_overlay_patches.fakes.front_end import output_processor

    engine = ScriptedEngine(drafts=2)
    request, settings = engine.add(asking_for(), ANSWER), engine.scheduler.vllm_config
    engine.step()
    masks = engine.scheduler.get_grammar_bitmask(plan := engine.scheduler.schedule())
    objects = {
        config.Config: settings,
        config.ModelConfig: settings.model_config,
        config.CacheConfig: settings.cache_config,
        config.ParallelConfig: settings.parallel_config,
        config.SchedulerConfig: settings.scheduler_config,
        front_end.Params: request.sampling_params,
        front_end.AdmittedRequest: admit(engine.processor, asking_for()),
        front_end.InputProcessor: engine.processor,
        front_end.OutputProcessor: output_processor(engine),
        grammars.XgrammarGrammar: request.structured_output_request.grammar,
        scheduler.Request: request,
        scheduler.Scheduler: engine.scheduler,
        scheduler.GrammarManager: engine.scheduler.structured_output_manager,
        scheduler.SchedulerOutput: plan,
        scheduler.GrammarOutput: masks,
        scheduler.ModelRunnerOutput: engine.sample(plan, masks),
        scheduler.DraftTokenIds: engine.draft(),
        front_end.Output: engine.outputs[0],
    }
    missing = [
        f"{protocol.__name__}.{name}"
        for protocol, real in objects.items()
        for name in members(protocol)
        if not hasattr(real, name)
    ]
    gone = [
        "Scheduler.use_eagle",
        "GrammarManager.backend",
        "GrammarManager.should_fill_bitmask",
        "ModelRunnerOutput.req_id_to_index",
    ]
    assert set(missing) <= set(gone if among(RELEASE, "0.35-") else [])


def members(protocol):
    for base in protocol.__mro__:
        if base.__module__.startswith("vllm_overlay"):
            yield from vars(base).get("__annotations__", {})
            yield from (
                name for name, each in vars(base).items() if inspect.isfunction(each) and name[0] != "_"
            )


def test_an_admission_check_is_one_function():
    from vllm.exceptions import VLLMValidationError
    from vllm.sampling_params import SamplingParams

    from vllm_overlay_patches.fakes.engine import ScriptedEngine, admit
    from vllm_overlay_patches.hook_points import admission

    @admission.check
    def unlucky(request, processor):
        if request.sampling_params.seed == 13:
            yield "seed", "is unlucky"

    hook = Hook("vllm.v1.engine.input_processor", unlucky)
    runtime.load_catalogue().patches["toy"] = Patch(name="toy", summary="-", hooks=[hook])
    runtime.load_as_plugin()
    processor = ScriptedEngine().processor
    assert status_of().state == "applied" and admit(processor, SamplingParams(seed=12))
    with pytest.raises(VLLMValidationError, match="seed is unlucky"):
        admit(processor, SamplingParams(seed=13))
