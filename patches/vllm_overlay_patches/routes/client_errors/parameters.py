"""vLLM 0.27 and later answer a plain ValueError with HTTP 500, though some parameter checks raise one."""

from vllm.exceptions import VLLMValidationError

from vllm_overlay import Proceed, Target
from vllm_overlay_patches.compat.probes import front_end as probes
from vllm_overlay_patches.hook_points import admission


def blame_the_client(target: Target) -> None:
    probes.answers_a_value_error_with_500.require(target)
    admission.PARAMS.around(target, _as_a_refusal)


def _as_a_refusal(proceed: Proceed[object]) -> object:
    try:
        return proceed()
    except ValueError as error:
        if type(error) is not ValueError:  # an offline caller may catch it by its own class
            raise
        raise admission.also_a_value_error(VLLMValidationError)(str(error)) from error
