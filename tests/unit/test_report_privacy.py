"""What a report keeps of errors and flags."""

import json

import pytest

from vllm_overlay_patches.health.reports import errors, setup

SECRET = "swordfish"


def refuse(text):
    raise ValueError(f"the prompt {text} is too long, at {len(text)} tokens")


def pass_on(text):
    raise RuntimeError(text)


@pytest.mark.parametrize(
    ("fail", "message"),
    [
        (refuse, "the prompt ... is too long, at ..."),
        (pass_on, "..."),
        (lambda text: {}[text], "..."),
        (int, "invalid literal for int() with base ......"),
        (lambda text: [].index(31337), "... is not in list"),
        (
            lambda text: pass_on(f"CUDA error: device-side assert\n{text}"),
            "CUDA error: device-side assert...",
        ),
        (lambda text: pass_on(f"CUDA error: {text}"), "CUDA error..."),
        (lambda text: refuse(f"stop at NCCL error {text}"), "...NCCL error..."),
        (lambda text: int(f"DefaultCPUAllocator {text}"), "...DefaultCPUAllocator..."),
    ],
)
def test_a_message_keeps_nothing_of_what_the_code_was_given(fail, message):
    with pytest.raises(Exception) as caught:
        fail(SECRET)
    [link] = errors.chain(caught.value, "engine")
    assert link["message"] == message and SECRET not in json.dumps(link)


def test_the_words_of_a_device_are_kept_where_torch_vouches_for_them():
    said = "CUDA out of memory. Tried to allocate 1.16 GiB."
    torchs = type("OutOfMemoryError", (RuntimeError,), {"__module__": "torch"})
    assert errors.safe_message(torchs(f"{said}\n{SECRET}")) == f"{said}..."


def test_a_chain_starts_at_its_root_and_may_be_a_loop():
    first, second = KeyError(), OSError()
    first.__context__, second.__cause__ = second, first
    assert [link["type"] for link in errors.chain(second, "engine")] == ["KeyError", "OSError"]


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        (f"--api-key {SECRET} {SECRET} --port 80", "--api-key ... ... --port 80"),
        (f"--api_key=123456 --hf-token -{SECRET}", "--api_key=... --hf-token ..."),
        (f"--chat-template {SECRET} --dtype half", "--chat-template ... --dtype half"),
        (f"https://me:{SECRET}@host/model?key={SECRET}", "https://...host/model?..."),
        (f'-sc {{"method":"mtp","extra":["{SECRET}",2]}}', '-sc {"method": "mtp", "extra": ["...", 2]}'),
    ],
)
def test_flags_keep_numbers_and_choices(given, kept):
    assert " ".join(setup.flags(given.split())) == kept
