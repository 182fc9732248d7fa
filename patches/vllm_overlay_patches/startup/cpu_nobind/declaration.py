from vllm_overlay_patches import Hook, PatchFolder, When

PATCH = PatchFolder(__name__).declare(
    name="cpu-nobind",
    summary="a CPU server starts with `VLLM_CPU_OMP_THREADS_BIND=nobind`",
    symptoms=["core ids={self.cpu_lists[i]}"],
    since="0.20.0",
    fixed_in="0.21.0",
    when=When(devices=("CPU",)),
    prevents="crash",
    hooks=[Hook("vllm.utils.ompmultiprocessing", ".fix:start_unbound", optional=True)],
)
