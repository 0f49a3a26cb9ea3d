"""The Langfuse SDK, which uses no `gen_ai.*` attribute."""

from otel_tokencast.dialects.dialect import Dialect
from otel_tokencast.dialects.values import call_arguments

_TYPE = "langfuse.observation.type"

DIALECT = Dialect(
    needs=[_TYPE],
    roles={_TYPE: {"generation": "llm", "tool": "tool", "agent": "agent", "chain": "chain"}},
    conversation=["langfuse.session.id"],
    response_model=["langfuse.observation.model.name"],
    input=["langfuse.observation.input"],
    output=["langfuse.observation.output"],
    provider_usage=["langfuse.observation.usage_details"],
    tool_arguments=[lambda span: call_arguments(span.attributes.get("langfuse.observation.input"))],
    tool_result=["langfuse.observation.output"],
    tool_failed=[lambda span: span.attributes.get("langfuse.observation.level") == "ERROR" or None],
)
