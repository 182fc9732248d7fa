"""Asks a stock and a patched server for the same structured answers, through OpenAI's SDK."""

import contextlib
import json
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jsonschema
import openai
import pydantic
from tokenizers import Tokenizer

from tests.fuzz.online import QUICK_RUNNER, TOOLS
from tests.live import models
from tests.live.server import MODEL_NAME, Server

WAYS = ("response_format", "named tool", "required tool", "strict tool")
_OTHER_TOOL = {"name": "add", "parameters": {"type": "object", "properties": {"a": {"type": "integer"}}}}
_END_OF_TURN = "<|im_end|>"


class Reply(NamedTuple):
    text: str | None
    """The content, or the call's arguments. None unless the model has finished its answer."""
    error: str | None = None


@contextlib.contextmanager
def two_servers(scratch):
    """Their model has one random layer and SmolLM2's tokenizer, so a grammar takes a realistic time."""
    models.in_subprocess(models.write_with_real_words, scratch / "model")
    variables = QUICK_RUNNER | {"DICTATION": "1"}
    with contextlib.ExitStack() as stack:
        servers = []
        for overlay in (False, True):
            options = TOOLS | {"dtype": "float32"}
            servers.append(Server(scratch / "model", options, overlay, scratch, variables=variables))
            stack.callback(servers[-1].stop)
        for server in servers:
            server.wait_until_healthy()
        yield servers


class Asker:
    def __init__(self):
        self._tokenizer = Tokenizer.from_file(str(models.smollm_folder() / "tokenizer.json"))

    def request(self, example, way):
        """The body of a request whose model would like to write the example's value."""
        arguments = json.dumps(example.value, ensure_ascii=False)
        # A forced call is bare JSON before vLLM uses structural tags, and in the Hermes format after.
        scripts = [
            arguments,
            f'[{{"name": "fill", "parameters": {arguments}}}]',
            f'<tool_call>\n{{"name": "fill", "arguments": {arguments}}}\n</tool_call>',
        ]
        encoded = [self._tokenizer.encode(each + _END_OF_TURN).ids for each in reversed(scripts)]
        body = {
            "model": MODEL_NAME,
            "messages": [{"role": "user", "content": "Remplissez le formulaire."}],
            "temperature": 0,
            "max_tokens": len(encoded[0]) + 4,
            "extra_body": {
                "vllm_xargs": {"scripts": json.dumps(encoded[-1:] if way == WAYS[0] else encoded)}
            },
        }
        schema = example.model.model_json_schema()
        if way == "response_format":
            return body | {
                "response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}
            }
        tool = {"type": "function", "function": {"name": "fill", "parameters": schema}}
        if way == "strict tool":
            tool = openai.pydantic_function_tool(example.model, name="fill")
        named = {"type": "function", "function": {"name": "fill"}}
        tools = [tool, {"type": "function", "function": _OTHER_TOOL}]
        return body | {"tools": tools, "tool_choice": "required" if way == "required tool" else named}


def ask(server, body):
    try:
        completion = server.client.chat.completions.create(**body)
    except openai.APIStatusError as error:
        return Reply(None, f"HTTP {error.status_code}: {error.message:.300}")
    message = completion.choices[0].message
    if completion.usage.completion_tokens == body["max_tokens"]:
        return Reply(None)
    return Reply(message.tool_calls[0].function.arguments if message.tool_calls else message.content)


def is_valid(example, text):
    try:
        example.model.model_validate_json(text)
    except pydantic.ValidationError:
        return False
    return True


def keeps_to_its_schema(example, text):
    """Pydantic is the stricter, since it asserts formats. jsonschema's floats are wrong about 19.99."""
    with contextlib.suppress(ValueError, jsonschema.ValidationError):
        if not is_valid(example, text):
            jsonschema.validate(json.loads(text), example.model.model_json_schema())
        return True
    return False


def compare(servers, example, body):
    """Whether stock's answer is valid, and what harm the overlay does, if any."""
    with ThreadPoolExecutor(2) as both:
        stock, patched = both.map(lambda server: ask(server, body), servers)
    is_served = stock.text is not None and is_valid(example, stock.text)
    if is_served and not (patched.text and is_valid(example, patched.text)):
        return True, f"stock answers {stock.text}, and the overlay {patched}"
    if is_served and json.loads(stock.text) == example.value != json.loads(patched.text):
        return True, f"the answer changes from {stock.text} to {patched.text}"
    if patched.text and not keeps_to_its_schema(example, patched.text):
        return is_served, f"an answer that breaks its schema is sent: {patched.text}"
    if not stock.error and (patched.error or "").startswith("HTTP 4"):
        return is_served, f"stock serves it, and the overlay refuses it: {patched.error}"
    return is_served, None


def seconds_to_the_first_token(server, body):
    """None if it is refused."""
    began = time.perf_counter()
    return None if ask(server, body | {"max_tokens": 1}).error else time.perf_counter() - began
