"""Patterns for the log lines of vLLM, of the overlay, and of the programs around them."""

import re


def _any(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns))


A_CLIENTS_TEXT = r"Received request |Request \S+ details: |Generated response "
START = _any(r"LLM engine \(v", r"vLLM (?:API )?server version ", r"▀▄▀ █  version ")
DUMP = "Dumping input data for "
"""A dying engine repeats its first line after these words."""
CONFIGURATION = re.compile(r"LLM engine \(v.*? with config: (.*)")
IN_FORCE = re.compile(r"vllm-overlay \S+, patches in force[ a-z]*: ([^;]*)")
READY = _any(r"Application startup complete")
SERVED = re.compile(r'"POST \S+ HTTP/[\d.]+" 200')
STATISTICS = re.compile(
    r"(?:Engine (?P<engine>\d+): )?Avg prompt throughput: (?P<prompt>\d+\.?\d*) tokens/s, "
    r"Avg generation throughput: (?P<generation>\d+\.?\d*) tokens/s, "
    r"Running: (?P<running>\d+) reqs,.*? (?:Waiting|Pending): (?P<waiting>\d+) reqs"
)
STOPPING = _any(r"^\[shutdown\] ", r"^Shutdown initiated", r"Shutting down(?: FastAPI.*)?$")

# These come just before a traceback.
SURVIVED = _any(r"vllm-overlay: the engine replays its requests", r"vllm-overlay: request .* ends alone")
RECOVERED = _any(r"vllm-overlay: the engine replays its requests")
DOOMED = _any(
    r"EngineCore (?:encountered a fatal error|failed to start)",
    r"WorkerProc failed",
    r"output_handler failed",
)
IN_A_THREAD = _any(r"Exception in thread ")

# These are looked for in a traceback's frames.
LAST_RESORTS = ("run_engine_core", "worker_main", "output_handler")
PROGRAMS = ("<module>", "_run_module_as_main", "_bootstrap")
VITAL_THREAD = _any(r":process_(?:in|out)put_sockets?\b", r":async_output_busy_loop")
FRONT_END = _any(r"/entrypoints/", r"/async_llm\.py", r"/(?:uvicorn|starlette)/")
WEB_SERVER = _any(r"/(?:uvicorn|starlette)/")
WORKER = _any(r":worker_busy_loop")

# What other processes say when the one with the real error has gone.
_ECHOES = (
    "vllm.v1.engine.exceptions.EngineDeadError",
    "RuntimeError: Engine core initialization failed",
    "Exception: WorkerProc initialization failed",
    "RuntimeError: Worker failed with error",
    "RuntimeError: Executor failed",
    "RuntimeError: cancelled",
)
PEER_GONE = _any(r"died unexpectedly", r"Connection (?:closed|reset) by peer", r"\[Errno 32\] Broken pipe")
INTERRUPTIONS = ("asyncio.exceptions.CancelledError", "KeyboardInterrupt", "SystemExit")

STUCK = _any(r"vllm-overlay: engine \d+ is stuck")
RESTARTED = _any(r"vllm-overlay: engine \d+ is (?:restarted|ready again)")
MOVES_AGAIN = _any(r"vllm-overlay: engine \d+ moves again")
WAITS_FOR_A_WORKER = _any(r"No available shared memory broadcast block found")
CURRENT_THREAD = _any(r"Current thread 0x")

KILLED = _any(
    r"^vllm-overlay: .*\(pid \d+\) (?:was killed by|exited with status|has ended)",
    r"[Oo]ut of memory: Killed process",
    r"killed by the OOM killer",
    r"Reason: +OOMKilled",
)
GONE = _any(r"died unexpectedly", r"^(?:\S+ line \d+: +\d+ +)?Killed(?:$|  )", r"code=(?:killed|dumped)")
ENGINE_LOST = _any(r"engine core exited unexpectedly")
LAST_WORDS = _any(r"^vllm-overlay: (?:the server stops|\S+ \(pid \d+\) died of)")
SIGNALLED = _any(
    r"Fatal Python error|Segmentation fault|Segfault encountered|^Bus error|^Illegal instruction"
)
NATIVE_ERROR = _any(
    r"^\s*what\(\):",
    r"double free",
    r"^(?:free|malloc|realloc)\(\): ",
    r"^LLVM ERROR",
    r"Watchdog caught collective operation timeout",
    r"watchdog thread terminated with exception",
)

AN_ERROR_WITHIN = _any(
    r"most.{1,3}recent.{1,3}call.{1,3}last",
    r"\b(?:ERROR|CRITICAL).{1,3}\d\d-\d\d",
    r"encountered.{1,3}a.{1,3}fatal.{1,3}error",
    r"\bEngineDeadError",
)
"""In a line that was not parsed as an error, this shows that a prefix still surrounds vLLM's own text."""

# What makes a block of the log worth reading line by line.
MARKS_OF_AN_END = {
    b"EngineCore encountered a fatal error",
    b"EngineCore failed to start",
    b" died unexpectedly",
    b" exited unexpectedly",
    b"Fatal Python error: ",
    b"Segfault encountered",
    b"terminate called after throwing",
    b"Watchdog caught collective",
    b"ut of memory: Killed process",
    b"vllm-overlay: the server stops",
    b" is stuck: no progress for",
    b" is restarted (cause: ",
    b" is ready again after ",
    b" moves again, and /health",
}
MARKS_OF_A_START = {b"LLM engine (v", b", patches in force"}
MARKS_OF_WORK = {b"Avg generation throughput"}


def is_echo(error: str) -> bool:
    """Tells whether an error only reports another process's death, even if the log's end has cut it short."""
    is_bare = error in ("RuntimeError", "Exception")
    return not is_bare and any(echo.startswith(error[: len(echo)]) for echo in _ECHOES)
