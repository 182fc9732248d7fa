"""A real `vllm serve`, on loopback."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import time
from pathlib import Path

import httpx
import openai
import psutil

from tests.support import BIN, QUIET_AND_LOCAL, RELEASE
from vllm_overlay.versions import among

MODEL_NAME = "served"
SECONDS_TO_START = 600
ENGINE_OPTIONS = {
    "worker_cls": "cpu_shim.worker.Worker",
    "max_model_len": 512,
    "max_num_seqs": 4,
    "kv_cache_memory_bytes": 128 << 20,
}


def device_environment(scratch, overlay):
    return {
        **os.environ,
        **{name: value for name, value in QUIET_AND_LOCAL.items() if name != "CUDA_VISIBLE_DEVICES"},
        "VLLM_OVERLAY": str(int(overlay)),
        "VLLM_CACHE_ROOT": str(scratch / "vllm-cache"),
        "HF_HUB_OFFLINE": "1",
        "NCCL_SOCKET_IFNAME": "lo",
    }


def shim_environment(scratch, overlay):
    folders = (str(Path(__file__).with_name("shim")), os.environ.get("PYTHONPATH"))
    return {
        **device_environment(scratch, overlay),
        **QUIET_AND_LOCAL,
        # Where servers share it, each is spared a process that imports vLLM to inspect the model's class.
        "VLLM_CACHE_ROOT": os.environ.get("OVERLAY_TEST_VLLM_CACHE") or str(scratch / "vllm-cache"),
        "PYTHONPATH": os.pathsep.join(filter(None, folders)),
        "VLLM_TARGET_DEVICE": "cpu",
        "VLLM_CPU_KVCACHE_SPACE": "1",
        # Stock 0.20.1 raises IndexError on "nobind", and both sides must be alike.
        "VLLM_CPU_OMP_THREADS_BIND": str(max(os.sched_getaffinity(0)))
        if among(RELEASE, "0.20")
        else "nobind",
        "VLLM_ENABLE_V1_MULTIPROCESSING": "0",  # where it can, the worker shares the engine core's process
        "TRITON_INTERPRET": "1",
        "TORCH_COMPILE_DISABLE": "1",
    }


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def running(*arguments, **named):
    server = Server(*arguments, **named)
    try:
        server.wait_until_healthy()
        yield server
    finally:
        server.stop()


class Server:
    def __init__(self, model, options, overlay, scratch, vllm=(BIN / "vllm",), variables=None, on_cpu=True):
        port = _free_port()
        environment = (shim_environment if on_cpu else device_environment)(scratch, overlay)
        options = {
            **(ENGINE_OPTIONS | {"enforce_eager": True} if on_cpu else {}),
            "host": "127.0.0.1",
            "port": port,
            "served_model_name": MODEL_NAME,
            **options,
        }
        command = [*vllm, "serve", model]
        self.environment, self.command = environment | (variables or {}), command
        for name, value in options.items():
            command.append("--" + name.replace("_", "-"))
            if value is not True:
                command.append(json.dumps(value) if isinstance(value, dict) else str(value))
        self._log = scratch / f"server-{port}.log"
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                command,
                env=self.environment,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.url = url = f"http://127.0.0.1:{port}"
        # Older releases drop the connection after a 400, so none is reused.
        connection = {"trust_env": False, "headers": {"Connection": "close"}}
        self.http = httpx.Client(base_url=url, timeout=180, **connection)
        direct = openai.DefaultHttpxClient(**connection)
        self.client = openai.OpenAI(
            base_url=f"{url}/v1", api_key="-", timeout=180, max_retries=0, http_client=direct
        )

    def healthy(self):
        try:
            return self.http.get("/health").status_code == 200
        except httpx.TransportError:
            return False

    def wait_until_healthy(self):
        deadline = time.monotonic() + SECONDS_TO_START
        while not self.healthy():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"the server did not start:\n{self.log()[-8000:]}")
            time.sleep(0.05)

    def chat(self, prompt, stream=False, **options):
        """Greedy unless told otherwise. Options that OpenAI lacks are passed as vLLM's own."""
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        body = {"temperature": 0, "max_tokens": 4, "return_token_ids": True, **options}
        return self.client.chat.completions.create(
            model=MODEL_NAME, messages=messages, stream=stream, extra_body=body
        )

    def complete(self, prompt, **options):
        body = {"temperature": 0, "ignore_eos": True, "return_token_ids": True, **options}
        return self.client.completions.create(model=MODEL_NAME, prompt=prompt, extra_body=body).choices[0]

    def metric(self, name):
        lines = self.http.get("/metrics").text.splitlines()
        return sum(
            float(line.rpartition(" ")[2])
            for line in lines
            if line.startswith((f"vllm:{name}{{", f"vllm:{name} "))
        )

    def log(self):
        return self._log.read_text(errors="replace")

    def processes(self, title=""):
        root, found = psutil.Process(self.process.pid), []
        for process in (root, *root.children(recursive=True)):
            with contextlib.suppress(psutil.NoSuchProcess):
                found += [process] * (title in " ".join(process.cmdline()))
        return found

    def megabytes(self):
        """Pages that several processes share are counted once."""
        return sum(each.memory_full_info().pss for each in self.processes()) / 2**20

    def wait_for_the_standby(self):
        deadline = time.monotonic() + SECONDS_TO_START
        while not self.metric("overlay_standby_ready"):
            said = re.search(r"(has no standby|engine-standby is off).*", self.log())
            if said or time.monotonic() > deadline:
                raise RuntimeError(said[0] if said else "the standby has not become ready")
            time.sleep(0.2)

    def listening_addresses(self):
        sockets = (each for process in self.processes() for each in process.net_connections())
        return {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN}

    def stop(self):
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(self.process.pid, signal.SIGTERM)
            self.process.wait(10)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self.http.close()
        self.client.close()
