"""The bare agent's conversation, kept by LangGraph's SQLite checkpointer. It runs in an environment of its own.

Messages are plain dicts and the client is the bare one, so it pays for no model SDK: this is LangGraph at its cheapest.
"""

import operator
import os
import sys
from typing import Annotated, TypedDict


class State(TypedDict):
    messages: Annotated[list, operator.add]


def converse(url, folder):
    from bare_agent import completer
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.graph import START, StateGraph

    complete, builder = completer(url), StateGraph(State)
    builder.add_node(
        "model", lambda state: {"messages": [{"role": "assistant", "content": complete(state["messages"])}]}
    )
    builder.add_edge(START, "model")
    with SqliteSaver.from_conn_string(os.path.join(folder, f"{os.getpid()}.db")) as saver:
        graph, thread = builder.compile(checkpointer=saver), {"configurable": {"thread_id": "a"}}
        for prompt in sys.stdin:
            said = {"role": "user", "content": prompt.rstrip("\n")}
            print(graph.invoke({"messages": [said]}, thread, durability="sync")["messages"][-1]["content"], flush=True)


if __name__ == "__main__":
    converse(*sys.argv[1:])
