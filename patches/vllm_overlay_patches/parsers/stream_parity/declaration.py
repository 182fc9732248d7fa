from vllm_overlay_patches import Hook, PatchFolder, When

PATCH = PatchFolder(__name__).declare(
    name="stream-parity",
    summary="a streamed reply has the same tool calls, content, reasoning and finish reason as a whole one",
    issues=[31501, 39056, 40195, 44326, 51641, 53269, 58228],
    since="0.19.0",
    requires=["error-replies"],
    when=When(flags=["--tool-call-parser", "--reasoning-parser"]),
    fixture="prepare_routes",
    prevents="wrong answer",
    changes="A streamed tool call arrives later, and a cut-off one ends with `length`.",
    hooks=[
        Hook("vllm.entrypoints.openai.chat_completion.serving", ".chat:parse_chat_completions"),
        Hook("vllm.entrypoints.openai.responses.serving", ".responses:parse_responses"),
        Hook("vllm.entrypoints.anthropic.serving", ".messages:leave_out_partial_calls"),
    ],
)
