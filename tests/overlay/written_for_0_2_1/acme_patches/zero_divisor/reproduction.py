from vllm.utils.math_utils import cdiv

from vllm_overlay import Case, Fault


def divide_by_zero() -> None:
    try:
        cdiv(8, 0)
    except ZeroDivisionError as error:
        raise Fault("the error does not name the block size") from error
    except ValueError:
        pass


CASES = [Case("a block size of zero", divide_by_zero)]
