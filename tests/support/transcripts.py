"""One small conversation, whose tool fails and is asked for again, in each format without spans."""

SYSTEM, QUESTION, FAILURE, ANSWER = "Quote prices.", "What is ACME at?", "no close", "I can't tell."
ARGUMENTS = '{"symbol":"ACME"}'

STEPS = [
    {"role": "user", "content": QUESTION},
    {"role": "assistant", "content": "", "tool": "quote", "tool_args": {"symbol": "ACME"}},
    {"role": "tool", "content": FAILURE, "tool": "quote", "status": "error"},
    {"role": "assistant", "content": ANSWER},
]


def _openai_turn(call_id):
    call = {"id": call_id, "type": "function", "function": {"name": "quote", "arguments": ARGUMENTS}}
    return [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call_id, "content": FAILURE},
    ]


def _anthropic_turn(call_id):
    call = {"type": "tool_use", "id": call_id, "name": "quote", "input": {"symbol": "ACME"}}
    result = {"type": "tool_result", "tool_use_id": call_id, "content": FAILURE, "is_error": True}
    return [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]


def _responses_turn(call_id):
    return [
        {"type": "reasoning", "summary": []},
        {"type": "function_call", "call_id": call_id, "name": "quote", "arguments": ARGUMENTS},
        {"type": "function_call_output", "call_id": call_id, "output": FAILURE},
    ]


_ASK, _ANSWER = {"role": "user", "content": QUESTION}, {"role": "assistant", "content": ANSWER}

OPENAI = [{"role": "system", "content": SYSTEM}, _ASK, *_openai_turn("a"), *_openai_turn("b"), _ANSWER]
ANTHROPIC = {
    "model": "claude-sonnet-4-5",
    "system": [{"type": "text", "text": SYSTEM}],
    "messages": [_ASK, *_anthropic_turn("a"), *_anthropic_turn("b"), _ANSWER],
}
RESPONSES = {
    "instructions": SYSTEM,
    "input": [_ASK, *_responses_turn("a"), *_responses_turn("b")],
    "output": [
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": ANSWER}]}
    ],
}
