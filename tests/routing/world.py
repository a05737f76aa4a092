"""Simulated workers. Cheap ones are right on easy sums, and each is good at one hard subject."""

import random
import re

from topoloom import Worker
from topoloom.training import Task

PRICES = {"ant": (0.1, 0.2), "bee": (0.1, 0.3), "cat": (0.5, 1.0), "owl": (8.0, 16.0)}
SKILL = {
    "ant": {"easy": 0.95, "algebra": 0.30, "geometry": 0.15},
    "bee": {"easy": 0.95, "algebra": 0.15, "geometry": 0.30},
    "cat": {"easy": 0.90, "algebra": 0.97, "geometry": 0.20},
    "owl": {"easy": 0.85, "algebra": 0.70, "geometry": 0.95},
}


def tasks(count=300):
    subjects = ["easy", "easy", "algebra", "geometry"]
    return [
        Task(id=f"t{n}", question=f"Solve this {subjects[n % 4]} problem: {n}", answer=str(7 * n))
        for n in range(count)
    ]


def reply(name, question):
    subject, number = re.search(r"this (\w+) problem: (\d+)", question).groups()
    rng = random.Random(name + number)
    miss = 0 if rng.random() < SKILL[name][subject] else rng.randint(1, 50)
    return f"I thought about it for a while. Answer: {7 * int(number) + miss}"


def worker(name):
    return Worker(name, lambda request: reply(name, request.input), price=PRICES[name])


def pool():
    return [*map(worker, PRICES)]


def serve(server, folder):
    """The same workers behind a server, as a pool file."""
    from tests.support.fake_openai import Act

    server.default = lambda body: Act(reply(body["model"], body["messages"][-1]["content"]))
    table = '[[workers]]\nname = "{0}"\nmodel = "openai:{0}"\nprice = {1}\nbase_url = "{2}"\n'
    tables = [table.format(name, list(price), server.url) for name, price in PRICES.items()]
    (folder / "pool.toml").write_text("\n".join(tables))
