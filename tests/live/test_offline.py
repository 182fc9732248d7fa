import json
import subprocess
import sys

import pytest

from tests.live.server import ENGINE_OPTIONS, shim_environment

SCRIPT = """
import json, sys
from vllm import LLM, SamplingParams
from vllm.exceptions import VLLMValidationError

llm = LLM(sys.argv[1], enforce_eager=True, dtype="float32", **json.loads(sys.argv[2]))
plain = SamplingParams(temperature=0, max_tokens=3)
before = llm.generate("One, two,", plain)[0].outputs[0].text
refusals = []
biases = dict.fromkeys(range(1025), 1.0)
for options in ({"logit_bias": biases}, {"seed": 2**63}, {"max_tokens": sys.maxsize}):
    try:
        llm.generate(["A healthy one", "then this"], [plain, SamplingParams(**options)])
    except VLLMValidationError as refusal:
        refusals.append(refusal.parameter)
after = [output.outputs[0].text for output in llm.generate("One, two,", plain)]
print("RESULT", json.dumps([before, refusals, after]))
"""


@pytest.mark.releases("newest")
def test_llm_generate_refuses_and_carries_on(smollm_folder, tmp_path):
    run = subprocess.run(
        [sys.executable, "-c", SCRIPT, smollm_folder, json.dumps(ENGINE_OPTIONS)],
        env=shim_environment(tmp_path, overlay=True),
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert run.returncode == 0, run.stderr[-4000:]
    before, refusals, after = json.loads(run.stdout.partition("RESULT")[2].splitlines()[0])
    assert refusals == ["logit_bias", "seed", "max_tokens"]
    assert before and after == [before]
