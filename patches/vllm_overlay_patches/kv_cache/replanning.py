"""Uses vLLM's KV cache groups, unless vLLM cannot make any, they are unsound, or kv-capacity is on."""

import importlib
import itertools
import logging
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from vllm_overlay import Proceed, Target, warn_once, warning_instead
from vllm_overlay.errors import describe as describe_error
from vllm_overlay_patches.compat import kv
from vllm_overlay_patches.compat.config import Config
from vllm_overlay_patches.compat.probes import kv_cache as probes
from vllm_overlay_patches.hook_points.kv_cache_config import MAKE_GROUPS
from vllm_overlay_patches.kv_cache import notes, reports
from vllm_overlay_patches.kv_cache.description import describe, resized
from vllm_overlay_patches.kv_cache.groups import build_groups, read_plan
from vllm_overlay_patches.kv_cache.planning.checker import first_problem
from vllm_overlay_patches.kv_cache.planning.geometry import Geometry, Plan
from vllm_overlay_patches.kv_cache.planning.packing import roomiest_plans, with_the_drafter_whole
from vllm_overlay_patches.kv_cache.planning.sizes import uniform_sizes

FOR_CAPACITY = "_overlay_plans_for_capacity"
_UNIFY = "unify_kv_cache_spec_page_size"
_GAIN_WORTH_A_HINT = 1.25
_PLANS_CHECKED = 32


def wrap_planner(target: Target) -> None:
    probes.makes_the_groups_here.require(target)
    target.get(_UNIFY)
    MAKE_GROUPS.around(target, _replan)


def _replan(proceed: Proceed[list[Any]], config: Config, entries: kv.Layers, /) -> list[Any]:
    return _Planning(proceed, config, entries).groups()


def raised_while_unifying(error: BaseException) -> bool:
    return any(frame.f_code.co_name == _UNIFY for frame, _ in traceback.walk_tb(error.__traceback__))


@dataclass
class _Planning:
    stock_groups: Proceed[list[Any]]
    config: Config
    entries: kv.Layers

    def groups(self) -> list[Any]:
        try:
            groups = self.stock_groups()
        except (NotImplementedError, AssertionError) as error:
            if not raised_while_unifying(error):
                raise
            return self._after_refusal(error)
        with warning_instead("could not review the KV cache plan, so vLLM's own is used"):
            return self._reviewed(groups)
        return groups

    def _after_refusal(self, refusal: Exception) -> list[Any]:
        why = "vLLM cannot give all layers the same page size"
        try:
            geometry = describe(self.config, self.entries)
            if geometry and (groups := self._repaired(geometry, why)):
                return groups
            advice = self._why_no_plan(geometry, why)
        except Exception as error:
            advice = f"could not plan the KV cache either: {describe_error(error)}"
        raise type(refusal)(f"{refusal} vllm-overlay {advice}".strip()) from refusal

    def _reviewed(self, groups: list[Any]) -> list[Any]:
        pages = {spec.page_size_bytes for group in groups for spec in kv.specs_in(group).values()}
        geometry = describe(self.config, self.entries) if len(groups) > 1 and len(pages) == 1 else None
        if geometry is None or geometry.keeps_blocks:
            return groups
        problem = first_problem(geometry, read_plan(self.config, groups))
        if problem is None:
            return self._roomier(geometry, groups) or groups
        if repaired := self._repaired(geometry, f"in vLLM's plan {problem}"):
            return repaired
        warn_once(self._why_no_plan(geometry, problem))
        return groups

    def _why_no_plan(self, geometry: Geometry | None, why: str) -> str:
        if notes.a_worker_is_silent(self.entries):
            return f"does not plan the KV cache anew ({why}): a worker runs without kv-page-size."
        return reports.no_plan(self.config, self.entries, geometry, why)

    def _repaired(self, geometry: Geometry, why: str) -> list[Any] | None:
        if notes.a_worker_is_silent(self.entries):
            return None
        for described, groups in self._repairs(geometry):
            if first_problem(described, read_plan(self.config, groups)) is None:
                return self._roomier(described, groups) or self._adopted(described, groups, why)
        return None

    def _repairs(self, geometry: Geometry) -> Iterator[tuple[Geometry, list[Any]]]:
        """vLLM groups the layers itself, once their pages agree."""
        for sizes in uniform_sizes(geometry)[:_PLANS_CHECKED]:
            block_of = dict(zip(geometry.kinds, sizes.blocks, strict=True))
            blocks = {layer: block for kind, block in block_of.items() for layer in kind.layers}
            entries = {name: resized(entry, blocks[name], sizes.page) for name, entry in self.entries.items()}
            yield geometry, self.stock_groups(entries=entries)
            if geometry.drafter:
                yield geometry, build_groups(self.entries, with_the_drafter_whole(geometry, sizes))
        if not geometry.recurrent:  # one group can mix pages, if its windows keep all their tokens
            block = geometry.kinds[0].block  # the model's own, and not a drafter's
            entries = {
                name: entry if kv.spec_of(entry).block_size == block else resized(entry, block)
                for name, entry in self.entries.items()
            }
            kv.planner().unify_hybrid_kv_cache_specs(entries)
            if as_full_attention := describe(self.config, entries):
                yield as_full_attention, self.stock_groups(entries=entries)

    def _roomier(self, geometry: Geometry, groups: list[Any]) -> list[Any] | None:
        """Returns groups that hold more tokens if kv-capacity is on. Otherwise it logs a hint."""
        single_stage = self.config.parallel_config.pipeline_parallel_size == 1
        plain = single_stage and self.config.kv_transfer_config is None and not geometry.keeps_blocks
        if not (geometry.mixed_pages and plain) or notes.a_worker_is_silent(self.entries):
            return None
        now = reports.tokens_per_gib(self.config, geometry, read_plan(self.config, groups))
        for plan in itertools.islice(
            filter(self._can_lay_out, roomiest_plans(geometry, len(groups))), _PLANS_CHECKED
        ):
            then = reports.tokens_per_gib(self.config, geometry, plan)
            if then <= now or first_problem(geometry, plan):
                continue
            figures = f"{then:,} tokens per GiB in place of {now:,}"
            if not hasattr(kv.planner(), FOR_CAPACITY):
                if then > _GAIN_WORTH_A_HINT * now:
                    self._log(f"with VLLM_OVERLAY_ENABLE=kv-capacity, the KV cache would hold {figures}")
                return None
            roomier = build_groups(self.entries, plan)
            if first_problem(geometry, read_plan(self.config, roomier)) is None:
                return self._adopted(geometry, roomier, f"kv-capacity fits {figures}")
        return None

    def _can_lay_out(self, plan: Plan) -> bool:
        """Not every release that can describe groups with unlike pages will overlay them."""
        pages = {page for group in plan.groups for page in group.pages.values()}
        return len(pages) == 1 or len(plan.groups) == 1 or kv.overlays_unlike_pages()

    def _adopted(self, geometry: Geometry, groups: list[Any], why: str) -> list[Any]:
        notes.mark_replanned(groups)
        self._log(reports.new_plan(self.config, geometry, read_plan(self.config, groups), why))
        return groups

    def _log(self, message: str) -> None:
        # Each worker also plans a throwaway cache to profile with, from specs that it has not reported.
        reported = any(notes.worker_note(kv.spec_of(entry)) for entry in self.entries.values())
        if reported or not importlib.import_module("torch.distributed").is_initialized():
            logging.getLogger("vllm.overlay").info("vllm-overlay: %s", message)
