"""No default refuses what vLLM's own defaults, or the SDKs' documentation, allow."""

import inspect
import re

import pytest

pytestmark = pytest.mark.with_fakes
OURS_FOR_VLLMS = {
    "VLLM_MAX_N_SEQUENCES": ("sequences", 1),
    "VLLM_MAX_COMPLETION_PROMPTS": ("sequences", 1),
    "VLLM_MAX_STOP_STRINGS": ("stop", 1),
    "VLLM_MAX_NUM_BAD_WORDS": ("bad_words", 1),
    "VLLM_MAX_IMAGE_PIXELS": ("image_pixels", 1),
    "VLLM_MAX_AUDIO_DECODE_BYTES": ("audio_bytes", 1),
    "VLLM_MAX_MEDIA_REQUEST_DECODE_BYTES": ("decoded_bytes", 1),
    "VLLM_MAX_AUDIO_CLIP_FILESIZE_MB": ("body_bytes", 1 << 20),
    "VLLM_MAX_MEDIA_REQUEST_DOWNLOAD_SIZE_MB": ("download_bytes", 1 << 20),
}


@pytest.mark.releases("newest")
def test_no_limit_is_below_vllms_own():
    from vllm import envs

    from vllm_overlay_patches.common.limits import DEFAULTS

    vllms = {name: getattr(envs, name) * unit for name, (_, unit) in OURS_FOR_VLLMS.items()}
    assert [name for name, (ours, _) in OURS_FOR_VLLMS.items() if DEFAULTS[ours] < vllms[name]] == []


@pytest.mark.releases("newest")
@pytest.mark.parametrize(
    ("module", "words", "limit"),
    [
        ("anthropic.types.message_create_params", r"limit of ([\d,]+) messages", "messages"),
        ("openai.types.embedding_create_params", r"to\s+([\d,]+) inputs", "inputs"),
        ("openai.types.chat.completion_create_params", r"Up to (\d+) sequences", "stop"),
        ("openai.types.chat.completion_create_params", r"maximum\s+length\s+of\s+(\d+)\s+char", "short_text"),
    ],
)
def test_no_limit_is_below_an_sdks_documented_maximum(module, words, limit):
    from vllm_overlay_patches.common.limits import DEFAULTS

    documented = re.findall(words, inspect.getsource(__import__(module, fromlist=["_"])))
    assert DEFAULTS[limit] >= max(int(each.replace(",", "")) for each in documented)


@pytest.mark.releases("newest")
@pytest.mark.parametrize(("gibibytes", "height"), [(16, 1080), (64, 2160)])
def test_the_most_frames_that_qwens_sampler_takes_fit(gibibytes, height):
    import importlib

    from vllm_overlay_patches.common import cgroup, limits

    cgroup.usable_bytes = lambda: gibibytes << 30
    assert importlib.reload(limits).DEFAULTS["decoded_bytes"] >= 768 * height * (height * 16 // 9) * 3


QWEN = {"size": {"shortest_edge": 65536, "longest_edge": 16777216}}
CLIP = {"size": {"shortest_edge": 336}}


@pytest.mark.releases("0.26")
@pytest.mark.parametrize(
    ("options", "model", "is_served"),
    [
        ({"min_pixels": 256 * 28 * 28, "max_pixels": 16384 * 28 * 28, "fps": 2}, QWEN, True),
        ({"size": {"shortest_edge": 4096, "longest_edge": 469762048}, "do_sample_frames": False}, QWEN, True),
        ({"videos_kwargs": {"total_pixels": 20480 * 32 * 32, "max_frames": 2048}}, QWEN, True),
        (
            {"size": {"longest_edge": 2048}, "do_image_splitting": True},
            {"size": {"longest_edge": 1536}},
            True,
        ),
        ({"max_dynamic_patch": 128, "num_crops": 16, "max_slice_nums": 36, "dynamic_hd": 36}, {}, True),
        ({"max_soft_tokens": 1120, "max_num_patches": 6144, "sampling_rate": 48000}, {}, True),
        ({"size": {"shortest_edge": 65536}}, CLIP, False),
        ({"size": {"longest_edge": 469762048}}, CLIP, False),
        ({"size": {"shortest_edge": 10**9}}, QWEN, False),
        ({"images_kwargs": {"crop_size": [30000, 30000]}}, CLIP, False),
        ({"min_pixels": "1e12"}, QWEN, False),
        ({"max_patches": 10**400}, {}, False),
        ({"max_patches": 200, "image_size": 4000}, {}, False),
        ({"a_name_of_its_own": 10**6}, {}, False),
    ],
    ids=lambda each: str(each)[:40],
)
def test_the_sizes_that_a_request_may_ask_of_a_processor(options, model, is_served):
    from vllm_overlay_patches.common.limits import DEFAULTS
    from vllm_overlay_patches.security.media_options.sizes import asked_for

    assert all(each.amount <= DEFAULTS[each.limit] for each in asked_for(options, {}, model)) == is_served
