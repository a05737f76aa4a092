"""One question that needs both a spoken clip and a picture, analysed in parallel by local models.

python examples/multimodal.py                       # makes its own media; needs espeak-ng
python examples/multimodal.py order.wav price.png   # an order, and a picture of a price
"""

import io
import re
import shutil
import subprocess
import sys

from PIL import Image, ImageDraw

from topoloom import Attachment, Graph, Request
from topoloom.workers.tools import analyze_audio, analyze_image

QUESTION = "What will the caller's order cost?"
NUMBERS = "zero one two three four five six seven eight nine ten"

ears, eyes = analyze_audio(), analyze_image()


async def listen(request: Request) -> str:
    return await ears.ainvoke({})


async def look(request: Request) -> str:
    return await eyes.ainvoke({"question": "What is the price?"})


def multiply(request: Request) -> str:
    return f"{number_in(request.inputs['order']) * number_in(request.inputs['price']):.2f}"


def number_in(text: str) -> float:
    for word in re.findall(r"\d+(?:\.\d+)?|[a-z]+", text.lower().replace(",", "")):
        if word[0].isdigit():
            return float(word)
        if word in NUMBERS.split():
            return NUMBERS.split().index(word)
    raise ValueError(f"There is no number in {text!r}.")


graph = Graph("bill")
order = graph.call("order", listen)
price = graph.call("price", look)
graph.finish(graph.call("total", multiply, needs=[order, price]))


def make_media(order: str = "Hello. I would like six tickets, please.", price: str = "$7"):
    if not shutil.which("espeak-ng"):
        sys.exit("Install espeak-ng to make the clip, or pass a recording and a picture.")
    clip = subprocess.check_output(["espeak-ng", "-s", "140", "--stdout", order])
    sign, file = Image.new("RGB", (512, 512), "white"), io.BytesIO()
    ImageDraw.Draw(sign).text(
        (256, 256), f"Tickets\n{price}", "black", font_size=110, anchor="mm", align="center"
    )
    sign.save(file, "PNG")
    return [
        Attachment.from_bytes("order.wav", clip),
        Attachment.from_bytes("sign.png", file.getvalue()),
    ]


if __name__ == "__main__":
    run = graph.run(QUESTION, attachments=sys.argv[1:] or make_media())
    run.raise_for_status()
    for result in run.results:
        print(f"{result.step}: {result.output}")
