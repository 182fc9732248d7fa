from vllm_overlay_patches import Hook, PatchFolder, When


def _hook(module: str, fix: str, found_in: str) -> Hook:
    return Hook(f"vllm.{module}", fix, optional=True, found_in=found_in)


PATCH = PatchFolder(__name__).declare(
    name="parser-losses",
    summary="a tool parser keeps what the model wrote: the spaces and types of arguments, and `</think>`",
    issues=[39567, 48753, 51679, 57699],
    since="0.19.0",
    # Some of the fixes change only the complete parse, which a stream then has to follow.
    requires=["stream-parity", "error-replies"],
    when=When(flags=["--tool-call-parser"]),
    fixture="prepare_routes",
    prevents="wrong answer",
    hooks=[
        _hook("tool_parsers.glm4_moe_tool_parser", ".values:keep_glm_spaces", "0.19-0.20"),
        _hook("tool_parsers.minimax_m2_tool_parser", ".values:keep_minimax_strings", "0.19-0.23"),
        _hook("tool_parsers.deepseekv32_tool_parser", ".values:keep_deepseek_types", "0.19"),
        _hook("tool_parsers.gemma4_tool_parser", ".values:keep_gemma_null", "0.19.0"),
        _hook("tool_parsers.qwen3xml_tool_parser", ".values:keep_xml_null", "0.19-0.20"),
        _hook("tool_parsers.step3p5_tool_parser", ".values:keep_xml_null", "0.19-0.31"),
        _hook("tokenizers.mistral", ".tekken:keep_split_characters", "0.19-0.34"),
        _hook("parser.qwen3", ".engine:keep_qwen_spaces", "0.24-0.25"),
        _hook("parser.minimax_m2", ".engine:keep_minimax_spaces", "0.24-0.25"),
        _hook("parser.engine.parser_engine", ".engine:close_the_last_parameter", "0.24-"),
        _hook("parser.abstract_parser", ".engine:keep_think_markers", "0.24-0.29"),
    ],
)
