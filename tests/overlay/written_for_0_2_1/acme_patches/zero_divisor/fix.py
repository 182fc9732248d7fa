from vllm_overlay import Target


def refuse_zero(target: Target) -> None:
    def checked(stock_cdiv):
        def cdiv(a, b):
            if b == 0:
                raise ValueError("the block size is zero")
            return stock_cdiv(a, b)

        return cdiv

    target.wrap("cdiv", checked, parameters=["a", "b"])
