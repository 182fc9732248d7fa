"""A function that several patches need has one owner, and compat's Protocols are true of this release."""

import contextlib
import importlib
import inspect
import pkgutil
from collections import defaultdict

import pytest

from tests.support import RELEASE
from tests.support.catalogue import PATCHES
from tests.support.packages import status_of
from tests.support.places import WATCHING, places_of
from tests.support.switches import settings, stock
from vllm_overlay import Hook, Patch, runtime
from vllm_overlay.steps import junction_of
from vllm_overlay.versions import among

pytestmark = pytest.mark.with_stand_ins


def declared_paths():
    from vllm_overlay_patches import seams

    modules = [
        importlib.import_module(f"{seams.__name__}.{each.name}")
        for each in pkgutil.iter_modules(seams.__path__)
    ]
    return {
        path
        for module in modules
        for each in vars(module).values()
        if isinstance(each, seams.Seam)
        for path in each.paths
    }


def test_what_several_patches_need_is_a_seam_and_is_wrapped_once():
    with settings(VLLM_OVERLAY_ENABLE=",".join(PATCHES)):
        for _, module in runtime.awaited_modules():
            with contextlib.suppress(ImportError):  # in need of a device
                importlib.import_module(module)
        importlib.import_module("vllm_overlay_patches.stand_ins.xpu").install()
        users = defaultdict(list)
        for name in PATCHES:
            for place in places_of(name):
                users[place].append(name)
        shared = {place: place.held() for place, names in users.items() if len(names) > 1}
    paths = declared_paths()
    assert len(shared) > 5
    with stock():
        for place, held in shared.items():
            assert place.name in WATCHING or {str(place), place.name} & paths, (str(place), users[place])
            wrapper, original = (getattr(each, "__func__", each) for each in (held, place.held()))
            assert junction_of(wrapper) and wrapper.__wrapped__ is original, str(place)


def test_the_protocols_name_what_this_release_has():
    from vllm_overlay_patches.compat import config, front_end, grammars, scheduler
    from vllm_overlay_patches.stand_ins.answers import ANSWER, asking_for
    from vllm_overlay_patches.stand_ins.engine import ScriptedEngine, admit
    from vllm_overlay_patches.stand_ins.front_end import output_processor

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
        scheduler.Masks: masks,
        scheduler.RunnerOutput: engine.sample(plan, masks),
        scheduler.Drafts: engine.draft(),
        scheduler.Output: engine.outputs[0],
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
        "RunnerOutput.req_id_to_index",
    ]
    assert missing == (gone if among(RELEASE, "0.35-") else [])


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

    from vllm_overlay_patches.seams import admission
    from vllm_overlay_patches.stand_ins.engine import ScriptedEngine, admit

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
