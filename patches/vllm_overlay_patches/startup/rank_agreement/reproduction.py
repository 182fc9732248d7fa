from vllm_overlay import Cases, Fault
from vllm_overlay.settings import read_settings
from vllm_overlay_patches.fakes.ranks import start_ranks, with_variables


def one_rank_has_other_settings() -> None:
    others = [name for name in read_settings().disabled if name != "sampler-limits"]
    usual = with_variables(VLLM_OVERLAY_DISABLE=",".join(others), VLLM_OVERLAY_ENABLE="sampler-limits")
    odd = with_variables(VLLM_OVERLAY_DISABLE=",".join([*others, "sampler-limits"]), VLLM_OVERLAY_ENABLE="")
    logs = start_ranks([usual, odd, usual])
    if not all(log.endswith("joined") for log in logs):
        raise RuntimeError(f"the ranks did not form a group: {logs}")
    if "rank 1" not in logs[0]:
        raise Fault("rank 1 has other settings, and start-up does not say so")


def _ranks_that_agree() -> None:
    if (logs := start_ranks([with_variables()] * 2)) != ["joined"] * 2:
        raise Fault(f"the ranks say {logs}")


CASES = Cases("forked processes play the machines", _ranks_that_agree)
CASES.add("one rank of three differs", one_rank_has_other_settings)
