"""What the suite asks of a server's worker. vLLM mixes `Inspection` into it, before it opens the device."""

import collections
import tempfile
import traceback
import warnings

import torch
import torch.distributed
from vllm.platforms import current_platform

_SYNC_WARNING = "called a synchronizing"
_syncs = collections.Counter()


def _meet_through_a_file(*args, _stock=torch.distributed.init_process_group, **kwargs):
    """A TCP store would listen on every interface."""
    if str(kwargs.get("init_method")).startswith("tcp:"):
        kwargs["init_method"] = f"file://{tempfile.mkdtemp()}/rendezvous"
    return _stock(*args, **kwargs)


torch.distributed.init_process_group = _meet_through_a_file


def _note_sync(message, *details, _stock=warnings.showwarning):
    if _SYNC_WARNING not in str(message):
        _stock(message, *details)
        return
    frames = [each for each in traceback.extract_stack()[:-1] if "/vllm" in each.filename]
    own = frames[-1].filename
    _syncs[f"{own[own.rindex('/vllm') + 1 :]}:{frames[-1].lineno}"] += 1


class Inspection:
    def watch_syncs(self):
        """One made on purpose must be seen. vLLM would send anything but a dict or a list as text."""
        switch = getattr(torch.get_device_module(current_platform.device_type), "set_sync_debug_mode", None)
        if switch is None:
            return {"watching": False}
        warnings.filterwarnings("always", _SYNC_WARNING)
        warnings.showwarning = _note_sync
        switch("warn")
        torch.ones(1, device=self.device).item()
        _syncs.popitem()
        return {"watching": True}

    def describe_run(self):
        from vllm.compilation.counter import compilation_counter

        from vllm_overlay_patches.compat import kv

        groups = self.model_runner.kv_cache_config.kv_cache_groups
        specs = [spec for group in groups for spec in kv.all_specs_in(group)]
        attention = [spec for spec in specs if not kv.is_recurrent(spec)]
        return {
            "syncs": dict(_syncs),
            "graphs": compilation_counter.num_cudagraph_captured,
            "runner": "V1" if type(self.model_runner).__module__.endswith("_model_runner") else "V2",
            "blocks": sorted({spec.block_size for spec in attention}),
            "padded": sorted({spec.block_size for spec in attention if _is_padded(spec)}),
        }


def _is_padded(spec):
    return (spec.page_size_padded or 0) > spec.block_size * spec.num_kv_heads * spec.head_size * 4
