"""Does the server keep 200 clients apart, in flat memory, and what latency does it add?

The worker is simulated: it waits 50 ms and reverses its input. Memory is read from Linux's /proc.

    python benchmarks/serving.py [--requests 5000] [--clients 200]
"""

import argparse
import asyncio
import re
import signal
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from openai import AsyncOpenAI, OpenAIError

from topoloom import Graph, Request


async def reverse(request: Request) -> str:
    await asyncio.sleep(0.05)
    return request.input[::-1]


team = Graph("mirror")
team.finish(team.call("reverse", reverse))


async def ask(client: AsyncOpenAI, text: str, stream: bool) -> str:
    messages = [{"role": "user", "content": text}]
    reply = await client.chat.completions.create(model="mirror", messages=messages, stream=stream)
    if stream:
        return "".join([chunk.choices[0].delta.content or "" async for chunk in reply])
    return reply.choices[0].message.content


async def median_ms(call) -> float:
    times = []
    for _ in range(100):
        started = time.perf_counter()
        await call()
        times.append(1e3 * (time.perf_counter() - started))
    return median(times)


def megabytes(pid: int) -> int:
    return int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) // 1024


async def measure(url: str, pid: int, requests: int, clients: int) -> None:
    pool = [AsyncOpenAI(base_url=url, api_key="none", max_retries=0) for _ in range(clients)]
    direct = await median_ms(lambda: reverse(Request("text")))
    served = await median_ms(lambda: ask(pool[0], "text", stream=False))
    print(f"One client: {direct:.1f} ms direct, {served:.1f} ms served, {served / direct:.2f}×")

    numbers, errors, mixed, memory = iter(range(1, requests + 1)), [], [], []

    async def keep_asking(client: AsyncOpenAI) -> None:
        for number in numbers:
            try:
                if await ask(client, f"<{number}", stream=number % 2 == 0) != f"<{number}"[::-1]:
                    mixed.append(number)
            except OpenAIError as error:
                errors.append(error)
            if number % (requests // 5) == 0:
                memory.append(megabytes(pid))

    started = time.perf_counter()
    await asyncio.gather(*map(keep_asking, pool))
    rate = requests / (time.perf_counter() - started)
    print(f"{clients} clients, half streaming: {len(errors)} errors, {len(mixed)} mixed answers")
    print(f"{rate:.0f} requests a second; the server's MB after each fifth: {memory}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--requests", type=int, default=5_000)
    parser.add_argument("--clients", type=int, default=200)
    options = parser.parse_args()
    command = [sys.executable, "-m", "topoloom", "serve", "--graph", __file__, "--port", "0"]
    with subprocess.Popen([*command, "--budget", "1"], stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().split()[-1]
            asyncio.run(measure(url, server.pid, options.requests, options.clients))
        finally:
            server.send_signal(signal.SIGINT)


if __name__ == "__main__":
    main()
