"""`status --url` and `--target`, with no vLLM. tests/live has a real server."""

import contextlib
import http.server
import json
import socket
import threading

import pytest

from tests.support.installs import WHEEL, Environment, run

pytestmark = pytest.mark.releases("0.19")


def page(vllm="0.26.0", stuck=0, **states):
    """A state is given as `patch_name="engine:applied"`."""
    lines = [f'vllm:overlay_info{{overlay="9.9",vllm="{vllm}"}} 1.0', f"vllm:overlay_engine_stuck {stuck}"]
    for patch, places in states.items():
        for process, state in (each.split(":") for each in places.split()):
            reason = r"it says \"no\"\n" * (state == "failed")
            labels = (
                f'patch="{patch.replace("_", "-")}",process="{process}",reason="{reason}",state="{state}"'
            )
            lines.append(f"vllm:overlay_patch_info{{{labels}}} 1.0")
    return "\n".join([*lines, 'vllm:overlay_recoveries_total{cause="worker"} 2.0\n'])


@contextlib.contextmanager
def serving(text):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.path == "/metrics" else 404)
            self.end_headers()
            with contextlib.suppress(OSError):
                self.wfile.write(text.encode())

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.fixture(scope="module")
def status(tmp_path_factory):
    environment = Environment(tmp_path_factory.mktemp("bare") / "venv", with_vllm=False)
    environment.uv_install("--no-deps", WHEEL)
    command = (environment.python, "-m", "vllm_overlay", "status")
    return lambda *arguments: run(*command, *arguments, check=False, no_proxy="127.0.0.1")


@pytest.mark.parametrize("form", ["{}", "http://{}/", "http://{}/v1", " http://{}/metrics"])
def test_an_address_as_people_write_it(status, form):
    with serving(page(sampler_limits="front-end:applied engine:waiting")) as address:
        result = status("--check", "--url", form.format(address))
    assert result.returncode == 0 and "vllm-overlay 9.9 on vLLM 0.26.0" in result.stdout
    assert "applied  in front-end" in result.stdout and '{cause="worker"} 2' in result.stdout


def test_a_patch_that_fails_in_one_process_is_not_called_applied(status):
    with serving(page(private_patch="engine:applied worker:failed")) as address:
        result = status("--check", "--json", "--url", address)
    [patch] = json.loads(result.stdout)["patches"]
    assert (result.returncode, patch["state"], patch["reason"]) == (1, "failed", 'in worker: it says "no"\n')
    assert patch["processes"] == {"engine": ["applied"], "worker": ["failed"]}


@pytest.mark.parametrize(("vllm", "is_supported"), [("0.18.1", False), ("0.19.0", True)])
def test_only_a_supported_release_is_called_patched(status, vllm, is_supported):
    answers = 'vllm:overlay_configuration{has="hybrid"} 1.0\n'
    with serving(page(vllm, sampler_limits="engine:applied") + answers) as address:
        shown = status("--url", address).stdout
    assert ("Each of these is patched" in shown) == is_supported
    assert ("THIS LIST IS NOT COMPLETE" in shown) != is_supported


@pytest.mark.parametrize(
    ("text", "said"),
    [(page(stuck=1, toy="engine:applied"), "is stuck"), ("vllm:num_requests_running 0\n", "no overlay")],
)
def test_check_fails_on_a_stuck_or_stock_server(status, text, said):
    with serving(text) as address:
        plain, checked = status("--url", address), status("--url", address, "--check")
    assert (plain.returncode, checked.returncode) == (0, 1) and said in plain.stdout


@pytest.mark.parametrize(
    ("text", "arguments", "why"),
    [
        ("<html>", ["{}"], "no Prometheus metrics"),
        ("", ["{}/elsewhere"], "404"),
        ("", ["file:///dev/null"], "not an http"),
        (None, ["{}"], "over 64 MB"),
        ("", ["{}", "acme/chat"], "takes no model"),
        ("", ["{}", "--target", "0.99.0"], "has not been measured"),
    ],
)
def test_what_cannot_be_used_is_refused_by_name(status, text, arguments, why):
    with serving("#" * (65 << 20) if text is None else text) as address:
        result = status("--json", "--url", *(each.format(address) for each in arguments))
    assert result.returncode == 2 and why in result.stderr and why in json.loads(result.stdout)["error"]


def test_a_server_that_is_down(status):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        result = status("--url", f"127.0.0.1:{unheard.getsockname()[1]}")
    assert result.returncode == 2 and "Connection refused" in result.stderr


@pytest.mark.parametrize(
    ("vllm", "here", "target", "change"),
    [
        ("0.26.0", "applied", "0.35.0", "needless"),
        ("0.26.0", "applied", "v0.35", "needless"),
        ("0.19.0", "applied", "0.26.0", "stays"),
        ("0.35.0", "not-needed", "0.26.0", "new"),
        ("0.35.0", "not-needed", "0.36.0", "absent"),
    ],
)
def test_what_another_release_changes(status, vllm, here, target, change):
    with serving(page(vllm, grammar_termination=f"engine:{here}", private="engine:applied")) as address:
        report = json.loads(status("--json", "--url", address, "--target", target).stdout)
        shown = status("--url", address, "--target", target).stdout
    changes = {each["name"]: each["upgrade"] for each in report["patches"]}
    assert changes == {"grammar-termination": change, "private": "unknown"}
    assert ("needless: grammar-termination." in shown) == (change == "needless")
