"""Starts the suite's processes: on the device as it is, or on the CPU over the live tests' shim."""

import json
import shutil
import subprocess
import sys

from tests.device.report import FAILED, Finding
from tests.live.server import Server, device_environment
from tests.support import PROJECT, RELEASE
from vllm_overlay.logs.reading import Block
from vllm_overlay.logs.scan import scan
from vllm_overlay.versions import among

_VLLM = (sys.executable, "-m", "vllm.entrypoints.cli.main")
_SECONDS_IN_PROCESS = 900
_OPTIONS = {
    "dtype": "bfloat16",
    "max_model_len": 1024,
    "max_num_seqs": 4,
    "kv_cache_memory_bytes": 128 << 20,
    "worker_extension_cls": "tests.device.inside_worker.Inspection",
}
_ON_DEVICE = {
    "gpu_memory_utilization": 0.02,  # only what must be free, since the cache's size is given
    "max_num_batched_tokens": 2048,
    "additional_config": {"gdn_prefill_backend": "triton"},  # FlashInfer would compile for minutes
}
_VARIABLES = {
    "VLLM_SERVER_DEV_MODE": "1",
    "VLLM_USE_FLASHINFER_SAMPLER": "0",
}  # the first for /collective_rpc


class Broken(Exception):
    pass


class Launcher:
    def __init__(self, scratch, device, attention_backend, logs):
        self.models, self._scratch, self._logs = scratch / "models", scratch, logs
        self._attention_backend, self._servers = attention_backend, []
        self._variables = _VARIABLES | {"TRITON_CACHE_DIR": str(scratch / "triton"), "TMPDIR": str(scratch)}
        if device == "cpu":
            self._variables["CUDA_VISIBLE_DEVICES"] = ""  # vLLM then keeps Triton, though it finds no driver
        self.machine = self._call("prepare", device or "", self.models)
        self.device = self.machine["Device type"]
        self.on_cpu = self.device == "cpu"

    def serve(self, name, model, options, overlay, variables):
        """The caller may stop it early."""
        folder = self._scratch / "servers" / name
        folder.mkdir(parents=True)
        on_device = {} if self.on_cpu else _ON_DEVICE | {"attention_backend": self._attention_backend}
        # A drafter chooses its backend anew, where it can be told one.
        if on_device and "speculative_config" in options and among(RELEASE, "0.21-"):
            drafts = options["speculative_config"] | {"attention_backend": self._attention_backend}
            options = options | {"speculative_config": drafts}
        options, variables = _OPTIONS | on_device | options, self._variables | variables
        server = Server(self.models / model, options, overlay, folder, _VLLM, variables, self.on_cpu)
        self._servers.append(server)
        print(f"serving {name}\n", end="", file=sys.stderr, flush=True)  # one write, among threads
        try:
            server.wait_until_healthy()
        except RuntimeError:
            cause = scan([Block(1, server.log().encode())], []).innermost_error
            raise Broken(f"the server {name} did not start: {cause and cause.text}") from None
        return server

    def in_process(self, part):
        try:
            return [Finding(*each) for each in self._call(f"check_{part}", self.device)]
        except Broken as error:
            return [Finding(part, FAILED, " ".join(str(error).split()))]

    def _call(self, function, *arguments):
        print(function.replace("_", " "), file=sys.stderr, flush=True)
        answer = self._scratch / f"{function}.json"
        run = subprocess.run(
            [sys.executable, "-m", "tests.device.in_process", function, answer, *arguments],
            env=device_environment(self._scratch, overlay=True) | self._variables,
            cwd=PROJECT,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_SECONDS_IN_PROCESS,
        )
        if not answer.exists():
            raise Broken(run.stderr.strip()[-1500:])
        return json.loads(answer.read_text())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for server in self._servers:
            server.stop()
        if self._logs:
            self._logs.mkdir(parents=True, exist_ok=True)
            for log in self._scratch.glob("servers/*/*.log"):
                shutil.copyfile(log, self._logs / f"{log.parent.name}.log")
