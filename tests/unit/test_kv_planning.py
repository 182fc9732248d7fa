"""The planner and the checker, which need no vLLM."""

import dataclasses
import random

import pytest

from tests.support.geometries import random_geometry
from vllm_overlay_patches.kv_cache.planning.checker import first_problem
from vllm_overlay_patches.kv_cache.planning.geometry import Geometry, Group, Kernel, Kind, Padding, Plan
from vllm_overlay_patches.kv_cache.planning.packing import (
    roomiest_plans,
    uniform_plan,
    with_the_drafter_whole,
)
from vllm_overlay_patches.kv_cache.planning.sizes import uniform_sizes

GEOMETRIES = 2000

FULL = Kind(("a0", "a1"), 16, 0, token_bytes=64, reach=4096, step=16, kernel=Kernel(multiples_of=(16,)))
DRAFT = Kind(("d",), 16, 0, token_bytes=48, reach=4096, step=16, kernel=Kernel((16,)), padding=Padding.ALWAYS)
STATE = Kind(("s0", "s1"), 16, 1, state_bytes=4000, spare=1, step=16, alignment=4)
HYBRID = Geometry((FULL, DRAFT, STATE), prefix_caching=True)
SOUND = Plan(
    (Group(64, {"a0": 4096, "a1": 4096}), Group(64, {"d": 4096}), Group(64, {"s0": 4096, "s1": 4096})), 64
)


def with_group(index, group):
    return dataclasses.replace(SOUND, groups=(*SOUND.groups[:index], group, *SOUND.groups[index + 1 :]))


def with_draft(**changes):
    return dataclasses.replace(HYBRID, kinds=(FULL, dataclasses.replace(DRAFT, **changes), STATE))


def test_every_generated_geometry_gets_sound_plans():
    without_a_plan = gained = 0
    for seed in range(GEOMETRIES):
        geometry = random_geometry(random.Random(seed))
        sizes = uniform_sizes(geometry)
        if not sizes:  # only these releases can lack one, and only while they cache prefixes
            assert geometry.hashes_smallest_block and not geometry.recurrent, seed
            assert uniform_sizes(dataclasses.replace(geometry, prefix_caching=False)), seed
            without_a_plan += 1
            continue
        plan = uniform_plan(geometry, sizes[0], min(len(kind.layers) for kind in geometry.kinds))
        assert first_problem(geometry, plan) is None, seed
        assert first_problem(geometry, uniform_plan(geometry, sizes[-1], 7)) is None, seed
        roomiest = next(roomiest_plans(geometry, len(plan.groups)))
        assert first_problem(geometry, roomiest) is None, seed
        assert len(roomiest.groups) <= len(plan.groups), seed
        gained += roomiest.bytes_per_request(geometry) < plan.bytes_per_request(geometry)
    assert without_a_plan < GEOMETRIES / 50 < gained


def test_the_checker_passes_a_sound_plan():
    assert first_problem(HYBRID, SOUND) is None


@pytest.mark.parametrize(
    ("geometry", "plan", "problem"),
    [
        (HYBRID, with_group(0, Group(64, {"a0": 4096})), "a1 is in 0 groups"),
        (HYBRID, with_group(1, Group(64, {"d": 4096, "a0": 4096})), "a0 is in 2 groups"),
        (
            with_draft(policy=2),
            Plan((Group(64, dict.fromkeys(["a0", "a1", "d"], 4096)), SOUND.groups[2]), 64),
            "share",
        ),
        (HYBRID, with_group(1, Group(64, {"d": 3072})), "need one page size"),
        (HYBRID, with_group(1, Group(48, {"d": 4096})), "does not divide a block of 48"),
        (HYBRID, with_group(1, Group(128, {"d": 4096})), "d needs 6144 bytes"),
        (dataclasses.replace(HYBRID, longest_state_block=32), SOUND, "a step of 32 tokens cannot fill"),
        (with_draft(kernel=Kernel((128,))), SOUND, "no kernel block of d"),
        (with_draft(padding=Padding.NEVER), SOUND, "cannot be padded"),
        (with_draft(padding=Padding.UNSPLIT), SOUND, "cannot be split into 4"),
        (with_draft(chunk=1000), SOUND, "does not divide attention's chunk of 1000"),
        (
            with_draft(chunk=1024),
            dataclasses.replace(with_group(1, Group(32, {"d": 4096})), hash_block=32),
            "finds no prefix",
        ),
        (dataclasses.replace(HYBRID, drafter=frozenset({"a1", "d"})), SOUND, "2 layers are in 2 groups"),
        (with_draft(alignment=3), SOUND, "in a multiple of 3"),
        (
            dataclasses.replace(HYBRID, mixed_pages=True),
            with_group(1, Group(64, {"d": 3072})),
            "block 1 of d overlaps block 0 of",
        ),
    ],
)
def test_the_checker_names_each_kind_of_problem(geometry, plan, problem):
    assert problem in first_problem(geometry, plan)


def test_the_checker_lays_out_each_pipeline_stage_alone():
    """The second stage lacks the large first layer, so its states no longer lie over pages of their size."""
    wide = dataclasses.replace(FULL, layers=("wide",), token_bytes=128)
    geometry = Geometry((wide, dataclasses.replace(FULL, layers=("a0",)), STATE), mixed_pages=True)
    plan = Plan((Group(64, {"wide": 8192, "a0": 4096}), Group(64, {"s0": 8192, "s1": 4096})), 64)
    assert first_problem(geometry, plan) is None
    staged = dataclasses.replace(geometry, stages=(frozenset({"wide", "s1"}), frozenset({"a0", "s0"})))
    assert "overlaps" in first_problem(staged, plan)


def test_a_block_that_the_user_set_is_kept_if_it_can_be():
    assert uniform_sizes(HYBRID)[0].blocks[0] != 256
    assert min(uniform_sizes(dataclasses.replace(HYBRID, wanted_block=256))[0].blocks[:2]) == 256


def test_generated_drafters_stay_whole_and_generated_chunks_are_respected():
    planned = 0
    for seed in range(GEOMETRIES // 4):
        geometry = random_geometry(rng := random.Random(seed))
        kinds, layers = geometry.kinds, rng.choice(geometry.attention).layers
        if rng.random() < 0.3:
            kinds = (dataclasses.replace(kinds[0], chunk=8192, policy=8192), *kinds[1:])
        drafter = frozenset(rng.sample(layers, rng.randint(1, len(layers))))
        geometry = dataclasses.replace(geometry, kinds=kinds, drafter=drafter)
        for sizes in uniform_sizes(geometry)[:1]:
            assert first_problem(geometry, with_the_drafter_whole(geometry, sizes)) is None, seed
            planned += 1
    assert planned > GEOMETRIES // 6


@pytest.mark.parametrize(
    ("prefix_caching", "layers", "block"), [(True, 1, 1024), (True, 40, 2048), (False, 1, 2048)]
)
def test_a_narrow_drafter_is_padded_if_the_hits_are_worth_the_tokens(prefix_caching, layers, block):
    full = dataclasses.replace(FULL, layers=tuple("abcdefghij"), reach=1 << 15)
    narrow = dataclasses.replace(DRAFT, layers=tuple(map(str, range(layers))), token_bytes=32, reach=1 << 15)
    state = dataclasses.replace(STATE, layers=tuple("ABCDEFGHIJ"), state_bytes=1024 * 64)
    best = uniform_sizes(Geometry((full, narrow, state), prefix_caching))[0]
    assert best.blocks[1] == pytest.approx(block, rel=0.05)
