"""Analysing the run's images, audio and video, with a multimodal worker or with local models."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from langchain_core.tools import BaseTool

from topoloom.engine import ask
from topoloom.errors import CallError, InputError
from topoloom.loops import gather, in_thread
from topoloom.record import Attachment
from topoloom.workers.local.multimodal import (
    SPEECH_MODEL,
    VISION_MODEL,
    answer_about_image,
    transcribe,
)
from topoloom.workers.request import chat
from topoloom.workers.tools import codecs
from topoloom.workers.tools.base import ToolError, as_tool, find_attachment

if TYPE_CHECKING:
    from PIL.Image import Image

    from topoloom.workers.worker import Worker

MAX_FRAMES = 64


def analyze_image(worker: "Worker | None" = None, *, model: str = VISION_MODEL) -> BaseTool:
    """The `analyze_image` tool. It asks `worker`, or with none the local vision `model`."""
    _check_capable(worker, "image")

    async def analyze_image(question: str, name: str = "") -> str:
        """Answer a question about an attached image.

        Args:
            question: What to find out from the image.
            name: The attachment's name. Leave it out if there is only one image.
        """
        file = find_attachment(name, "image")
        picture = await in_thread(codecs.read_picture, file)
        if worker is None:
            return await answer_about_image(model, picture, question)
        return await _ask_worker(worker, question, [await _for_provider(file, picture)])

    return as_tool(analyze_image, ["image"])


def analyze_audio(worker: "Worker | None" = None, *, model: str = SPEECH_MODEL) -> BaseTool:
    """The `analyze_audio` tool. It asks `worker`, or with none gives a local Whisper transcript."""
    _check_capable(worker, "audio")

    async def analyze_audio(question: str = "What is said?", name: str = "") -> str:
        """Find out what is said in an attached recording.

        Args:
            question: What to find out from the recording.
            name: The attachment's name. Leave it out if there is only one recording.
        """
        # A container such as .webm or .mp4 is called video even when it holds only sound.
        file = find_attachment(name, "audio", "video") if name else find_attachment("", "audio")
        samples = await in_thread(codecs.read_sound, file)
        if not samples:
            raise ToolError(f"{file.name} has no sound.")
        if worker is None:
            return await _transcript(model, samples)
        accepted = file.mime_type in ("audio/mpeg", "audio/wav", "audio/x-wav")
        sound = file if accepted else codecs.as_wav(file.name, samples)
        return await _ask_worker(worker, question, [sound])

    return as_tool(analyze_audio, ["audio"])


def analyze_video(
    worker: "Worker | None" = None,
    *,
    frames: int = 4,
    vision_model: str = VISION_MODEL,
    speech_model: str = SPEECH_MODEL,
) -> BaseTool:
    """The `analyze_video` tool.

    A worker with the `video` capability is sent the file. One with `image` is sent `frames` stills,
    and the soundtrack or, if it lacks `audio`, a local transcript. With no worker, the reply is the
    local vision model's answer for each still, and the transcript.
    """
    _check_capable(worker, "video", "image")
    if not 1 <= frames <= MAX_FRAMES:
        raise InputError(f"analyze_video has frames={frames}. Give 1 to {MAX_FRAMES}.")

    async def analyze_video(question: str, name: str = "") -> str:
        """Answer a question about what is seen and said in an attached video.

        Args:
            question: What to find out from the video.
            name: The attachment's name. Leave it out if there is only one video.
        """
        file = find_attachment(name, "video")
        if worker is not None and "video" in worker.capabilities:
            return await _ask_worker(worker, question, [file])
        stills = await in_thread(codecs.read_frames, file, frames)
        samples = await in_thread(codecs.read_sound, file)
        if not stills and not samples:
            raise ToolError(f"{file.name} has neither pictures nor sound.")
        times = [f"{time:.1f} s" for time, _ in stills]
        if worker is None:
            seen = [answer_about_image(vision_model, picture, question) for _, picture in stills]
            *answers, speech = await gather([*seen, _transcript(speech_model, samples)])
            return "\n".join(
                [*map("At {}: {}".format, times, answers, strict=True), f"Speech: {speech}"]
            )

        media = [await in_thread(codecs.as_png, file.name, picture) for _, picture in stills]
        prompt = f"{question}\n\nThe images are a video's frames at: {', '.join(times) or 'none'}."
        if samples and "audio" in worker.capabilities:
            media.append(codecs.as_wav(file.name, samples))
        else:
            prompt += f"\nIts speech: {await _transcript(speech_model, samples)}"
        return await _ask_worker(worker, prompt, media)

    return as_tool(analyze_video, ["video"])


def _check_capable(worker: "Worker | None", *modalities: str) -> None:
    if worker is not None and not set(modalities) & set(worker.capabilities):
        raise InputError(
            f"Worker {worker.name!r} lacks the capability {' or '.join(map(repr, modalities))}. "
            "Add it if its model takes such input, or leave the worker out to use a local model."
        )


async def _for_provider(file: Attachment, picture: "Image") -> Attachment:
    """The original, with all its detail, if providers take its format."""
    if file.mime_type in ("image/png", "image/jpeg", "image/webp"):
        return file
    return await in_thread(codecs.as_png, file.name, picture)


async def _ask_worker(worker: "Worker", question: str, media: Sequence[Attachment]) -> str:
    try:
        return str((await ask(worker, chat(question, worker.role, media))).text)
    except CallError as error:
        raise ToolError(str(error)) from error


async def _transcript(model: str, samples: bytes) -> str:
    return await transcribe(model, samples) or "(Nothing is said.)"
