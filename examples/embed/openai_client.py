"""The official client, against `topoloom serve --graph examples/embed/brief.py:team`."""

import sys

from openai import OpenAI

client = OpenAI(base_url=sys.argv[1] if sys.argv[1:] else "http://127.0.0.1:8000/v1", api_key="-")

messages = [{"role": "user", "content": "heat pumps"}]
for chunk in client.chat.completions.create(model="brief", messages=messages, stream=True):
    print(chunk.choices[0].delta.content or "", end="", flush=True)
