from collections.abc import Iterator
from typing import Any

from vllm_overlay_patches.hook_points import bodies


@bodies.check
def refuse_templates(fields: dict[str, Any], state: Any) -> Iterator[tuple[str, str]]:
    options = fields.get("chat_template_kwargs")
    has_template = isinstance(options, dict) and options.get("chat_template") is not None
    if has_template and not state.args.trust_request_chat_template:
        complaint = "holds a chat template, and --trust-request-chat-template is not set; leave it out"
        yield "chat_template_kwargs", complaint
