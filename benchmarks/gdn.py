"""Checks and times the GDN fallback at Qwen3.5-9B's shapes. It needs only torch and the overlay.

The baseline is a loop over requests and tokens. The floor reads each state once and writes it once a token.
On a device that has vLLM, the fallback is also timed beside vLLM's own Triton kernels.
"""

import argparse
import dataclasses
import importlib.util
import statistics
import sys
import time

import torch

from tests.support.gdn import QWEN_9B, OperationCounter, Step, largest_differences, launches_of

TOKENS = 3
TOLERANCE = {"float32": 1e-4, "float16": 4e-3, "bfloat16": 3e-2}


def seconds(device, functions, rounds):
    """The median of each, taken in turn."""
    taken = [[] for _ in functions]
    for _ in range(rounds + 1):
        for function, times in zip(functions, taken, strict=True):
            began = time.perf_counter()
            function()
            torch.get_device_module(device).synchronize()
            times.append(time.perf_counter() - began)
    return [statistics.median(times[1:]) for times in taken]


def measure(batch, options):
    state_dtype = getattr(torch, options.state_dtype)
    step = Step(
        [TOKENS] * batch,
        TOKENS,
        **QWEN_9B,
        dtype=torch.bfloat16,
        state_dtype=state_dtype,
        device=options.device,
    )
    exact = dataclasses.replace(step, dtype=torch.float32, interleaved=True)
    error = max(*largest_differences(exact), *largest_differences(exact, plain=True))
    del exact
    with OperationCounter() as planning:
        plan = step.plan()
    with OperationCounter() as batched:
        step.run(plan, plain=True)
    with OperationCounter() as looped:
        step.run_loop()
    # The same number of bytes, contiguous, in the type that torch sums fastest.
    states = torch.zeros(1 + TOKENS * batch, step.layer.recurrent_state[0].nbytes // 4, device=options.device)

    def floor():
        states[1 : 1 + batch].sum()
        for t in range(TOKENS):
            states[1 + t * batch : 1 + (t + 1) * batch].fill_(0.5)

    functions = [lambda: step.run(plan), step.run_loop, floor, lambda: step.run(plan, plain=True)]
    ours, loop, least, plain = seconds(options.device, functions, options.rounds)
    launches = f"{launches_of(step)} launches" if importlib.util.find_spec("triton") else "no Triton"
    print(
        f"batch {batch:2}: {ours * 1e3:6.2f} ms, {ours / loop:.2f} of the loop, "
        f"{ours / least:.2f} times the floor ({plain / least:.2f} in torch alone); "
        f"on an accelerator {launches} ({batched.operations} in torch alone, +{planning.operations} a step) "
        f"and {batched.syncs + planning.syncs} syncs, the loop {looped.operations} and {looped.syncs}; "
        f"largest difference {error:.1e}"
    )
    return error < TOLERANCE[options.state_dtype]


def beside_vllm(device):
    from tests.device.gated_delta import check_fallback
    from tests.device.report import FAILED

    findings = check_fallback(device)
    for each in findings:
        print(*each, sep=": ")
    return all(each.result != FAILED for each in findings)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", help="cpu, cuda or xpu")
    parser.add_argument("--state-dtype", default="float32", choices=TOLERANCE)
    parser.add_argument("--rounds", type=int, default=20)
    options = parser.parse_args()
    try:
        torch.zeros(1, device=options.device)
    except (RuntimeError, AssertionError, ImportError) as error:
        parser.error(f"torch cannot use the device {options.device!r}: {error}")
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    print(f"torch {torch.__version__} on {options.device}")
    correct = all([measure(batch, options) for batch in (1, 8, 32)])  # noqa: C419
    print("The fallback matches the loop." if correct else "THE FALLBACK DIFFERS FROM THE LOOP.")
    if options.device != "cpu" and importlib.util.find_spec("vllm"):
        correct &= beside_vllm(options.device)
    return int(not correct)


if __name__ == "__main__":
    sys.exit(main())
