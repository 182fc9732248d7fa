"""Seeded descriptions of the layers that hybrid models, drafters and quantised caches come to."""

import math

from vllm_overlay_patches.kv_cache.planning.geometry import Geometry, Kernel, Kind, Padding

KERNELS = (
    Kernel(multiples_of=(16,)),
    Kernel(multiples_of=(32,)),
    Kernel(sizes=(16, 32, 64)),
    Kernel(sizes=(64,)),
    Kernel(sizes=(128,)),
    None,
)


def _token_bytes(rng):
    heads, size = rng.choice((1, 2, 3, 4, 5, 8, 16)), rng.choice((64, 80, 96, 128, 192, 256, 512))
    bf16, fp8, int8_with_scales, turboquant = 4 * size, 2 * size, 2 * size + 8, size * 3 // 2 + 4
    latent = 1152
    return rng.choice((*(heads * each for each in (bf16, bf16, fp8, int8_with_scales, turboquant)), latent))


def _state_bytes(rng, drafts):
    heads, size, item = rng.choice((8, 16, 32, 48, 64)), rng.choice((64, 128)), rng.choice((2, 4))
    return heads * size * size * item + (3 + drafts) * (32 + heads) * size * 2


def random_geometry(rng):
    length, drafts = rng.choice((4096, 32768, 262144)), rng.randrange(5)
    prefix_caching, state_step = rng.random() < 0.7, rng.choice((16, 16, 64))
    names = (f"layer {index}" for index in range(1000))
    kinds, paddings = [], rng.choice(([Padding.NEVER], list(Padding)))
    for index in range(rng.randint(1, 3)):
        kernel, window = rng.choice(KERNELS), rng.choice((0, 0, 1024, 4096))
        step = min(kernel.sizes + kernel.multiples_of) if kernel else 64
        kinds.append(
            Kind(
                tuple(next(names) for _ in range(rng.randint(1, 5 if index else 16))),
                block=step,
                policy=window,
                token_bytes=_token_bytes(rng),
                reach=min(window or length, length),
                spare=int(bool(window)),
                step=math.lcm(step, state_step if prefix_caching else 1),
                kernel=kernel,
                padding=rng.choice(paddings),
            )
        )
    for index in range(rng.choice((0, 1, 1, 1, 2))):
        kinds.append(
            Kind(
                tuple(next(names) for _ in range(rng.randint(1, 48))),
                block=state_step if prefix_caching else length,
                policy=-1 - index,
                state_bytes=_state_bytes(rng, drafts),
                spare=drafts + prefix_caching,
                step=state_step,
                alignment=4,
            )
        )
    layers = [layer for kind in kinds for layer in kind.layers]
    rng.shuffle(layers)
    cut = rng.choice((0, 0, rng.randrange(len(layers))))
    return Geometry(
        tuple(kinds),
        prefix_caching=prefix_caching,
        hashes_smallest_block=rng.random() < 0.3,
        longest_state_block=rng.choice((None, None, 512, 8192)),
        wanted_block=rng.choice((None, None, None, 64, 1024)),
        stages=(frozenset(layers[:cut]), frozenset(layers[cut:])) if cut else (),
        mixed_pages=not cut and rng.random() < 0.5,
    )
