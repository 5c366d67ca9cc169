"""Runs in an environment of its own, as `use_clients.py LIBRARY URL KEY MODEL`. Prints what the library answered."""

import asyncio
import json
import sys

from pydantic import BaseModel

library, url, key, model = sys.argv[1:]
FIRST = f"This is {library}.\nthink hm\nwrite a.txt kept\nsay Done."
TYPED = 'say {"count": 3}'


class Count(BaseModel):
    count: int


def langchain():
    from langchain_core.messages import HumanMessage
    from langchain_openai import ChatOpenAI

    chat = ChatOpenAI(model=model, base_url=url, api_key=key, max_tokens=5000, use_responses_api=False)
    messages = [HumanMessage(FIRST)]
    messages += [first := chat.invoke(messages), HumanMessage("read a.txt")]
    streamed = "".join(chunk.text for chunk in chat.stream(messages))
    return first.text, streamed, chat.with_structured_output(Count).invoke(TYPED).count


def langchain_by_name():
    """It takes a name with `codex` in it to /v1/responses."""
    from langchain_openai import ChatOpenAI

    chat = ChatOpenAI(model="codex", base_url=url, api_key=key)
    messages = [("user", FIRST)]
    messages += [first := chat.bind_tools([Count]).invoke(messages), ("user", "recall")]
    assert not first.tool_calls and "Done." in chat.invoke(messages).text
    after = chat.stream("read a.txt", previous_response_id=first.response_metadata["id"])
    streamed = "".join(chunk.text for chunk in after)
    return first.text, streamed, chat.with_structured_output(Count).invoke(TYPED).count


def litellm():
    from litellm import completion

    def ask(messages, **options):
        return completion(f"openai/{model}", messages, base_url=url, api_key=key, **options)

    messages = [{"role": "user", "content": FIRST}]
    messages += [first := ask(messages).choices[0].message, {"role": "user", "content": "read a.txt"}]
    streamed = "".join(chunk.choices[0].delta.content or "" for chunk in ask(messages, stream=True))
    typed = ask([{"role": "user", "content": TYPED}], response_format=Count).choices[0].message.content
    return first.content, streamed, json.loads(typed)["count"]


def agents(route="responses"):
    from agents import Agent, OpenAIChatCompletionsModel, OpenAIResponsesModel, Runner, set_tracing_disabled
    from openai import AsyncOpenAI

    async def run():
        kind = OpenAIResponsesModel if route == "responses" else OpenAIChatCompletionsModel
        agent = Agent(name="Tester", model=kind(model, AsyncOpenAI(base_url=url, api_key=key)))
        first = await Runner.run(agent, FIRST)

        def history(text):
            return [*first.to_input_list(), {"role": "user", "content": text}]

        if route == "responses":
            assert "Done." in (await Runner.run(agent, history("recall"))).final_output
            second = Runner.run_streamed(agent, "read a.txt", previous_response_id=first.last_response_id)
        else:
            second = Runner.run_streamed(agent, history("read a.txt"))
        async for _ in second.stream_events():
            pass
        typed = await Runner.run(agent.clone(output_type=Count), TYPED)
        return first.final_output, second.final_output, typed.final_output.count

    set_tracing_disabled(True)
    return asyncio.run(run())


def agents_on_chat():
    return agents("chat")


def loops():
    """Each library's own retry loop, with the SDK's switched off, and a timeout shorter than the task."""
    from agents import (
        Agent,
        ModelRetrySettings,
        ModelSettings,
        OpenAIResponsesModel,
        Runner,
        retry_policies,
        set_tracing_disabled,
    )
    from langchain_openai import ChatOpenAI
    from litellm import Router, completion
    from openai import AsyncOpenAI

    def said(name):
        return [{"role": "user", "content": f"This is {name}'s loop.\nstall 3\nsay once"}]

    hasty = {"base_url": url, "api_key": key, "timeout": 2, "max_retries": 0}
    chat = ChatOpenAI(model=model, use_responses_api=False, **hasty).with_retry(stop_after_attempt=9)
    route = {"model": f"openai/{model}", "api_base": url, "api_key": key, "timeout": 2}
    router = Router([{"model_name": "agent", "litellm_params": route}], num_retries=9)
    set_tracing_disabled(True)
    settings = ModelSettings(retry=ModelRetrySettings(max_retries=9, policy=retry_policies.network_error()))
    agent = Agent(name="Tester", model=OpenAIResponsesModel(model, AsyncOpenAI(**hasty)), model_settings=settings)
    return [
        chat.invoke(said("LangChain")).text,
        completion(messages=said("LiteLLM"), num_retries=9, **route).choices[0].message.content,
        router.completion("agent", said("the router")).choices[0].message.content,
        Runner.run_sync(agent, said("the Agents SDK")).final_output,
    ]


print(json.dumps(globals()[library]()))
