"""A compiled graph that waits for an approval, as a LangGraph checkpointer keeps it."""

import sqlite3
from contextlib import closing

from langgraph.checkpoint.sqlite import SqliteSaver

from topoloom import Graph

SCHEDULES = ("eager", "lockstep")


def app(connection, schedule, ran):
    def step(request):
        ran.append(request.instruction)
        return request.instruction

    inner, g = Graph("inner"), Graph("kept", schedule=schedule)
    inner.finish(inner.call("note", step, "Note"))
    first, beside = g.call("first", inner), g.call("beside", step, "Beside")
    g.finish(g.call("send", step, "Send {first}", needs=[first, beside], approve=True))
    return g.compile(SqliteSaver(connection))


def thread(schedule):
    return {"configurable": {"thread_id": schedule}}


def dump():
    with closing(sqlite3.connect(":memory:", check_same_thread=False)) as connection:
        for schedule in SCHEDULES:
            app(connection, schedule, []).invoke({"input": "q"}, thread(schedule))
        return "\n".join(connection.iterdump()) + "\n"
