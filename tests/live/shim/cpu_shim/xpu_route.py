"""Sends the GDN layers down vLLM's XPU path, with torch in place of Intel's kernel."""

import sys


def install():
    from vllm_overlay_patches.fakes import gdn, xpu
    from vllm_overlay_patches.gdn import fallback

    xpu.install()
    layer = gdn.layer_class()
    layer.forward_cpu = layer.forward_cuda = layer.forward_xpu
    step = fallback.step

    def step_and_report(layer, plan, qkvz, *others):
        print(
            f"GDN fallback: {len(plan.inputs)} requests, {len(qkvz) - len(plan.positions)} others",
            file=sys.stderr,
        )
        step(layer, plan, qkvz, *others)

    fallback.step = step_and_report
