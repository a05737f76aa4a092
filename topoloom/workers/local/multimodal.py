"""Local vision and speech models, for the media tools."""

import asyncio
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any

from topoloom.loops import OwnThread
from topoloom.workers.local.loading import Source, loading

if TYPE_CHECKING:
    from PIL.Image import Image

VISION_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
SPEECH_MODEL = "openai/whisper-base"

# About a paragraph. A small model that goes on longer is usually repeating itself.
MAX_ANSWER_TOKENS = 200
# The only rate that Whisper takes.
SAMPLE_RATE = 16_000
# Whisper invents words for silence. This is 60 dB below full scale.
SILENCE = 1e-3

# One thread each, so that the two run side by side and no model is used twice at once.
_vision_thread = OwnThread("topoloom-vision")
_speech_thread = OwnThread("topoloom-speech")


async def answer_about_image(model: str, picture: "Image", question: str) -> str:
    """A vision-language model's answer to a question about a picture."""
    return await _on(_vision_thread, _answer_about_image, model, picture, question)


async def transcribe(model: str, samples: bytes) -> str:
    """A Whisper model's transcript of 16-bit mono samples at 16 kHz. Empty for silence."""
    return await _on(_speech_thread, _transcribe, model, samples) if samples else ""


async def _on(thread: OwnThread, work: Callable[..., str], *args: Any) -> str:
    return await asyncio.wrap_future(thread.submit(work, *args))


def _answer_about_image(name: str, picture: "Image", question: str) -> str:
    model, processor = _load(name, "AutoModelForImageTextToText")
    from topoloom.workers.local.weights import escape_control_tokens

    text = escape_control_tokens(
        question.encode(errors="replace").decode(), processor.tokenizer, " "
    )
    content = [{"type": "image"}, {"type": "text", "text": text}]
    prompt = processor.apply_chat_template(
        [{"role": "user", "content": content}], add_generation_prompt=True
    )
    inputs = processor(text=prompt, images=[picture], return_tensors="pt")
    inputs = inputs.to(model.device, model.dtype)
    output = model.generate(**inputs, max_new_tokens=MAX_ANSWER_TOKENS, do_sample=False)
    written = output[0, inputs["input_ids"].shape[1] :]
    answer = str(processor.decode(written, skip_special_tokens=True)).strip()
    return f"{answer} [cut off]" if len(written) == MAX_ANSWER_TOKENS else answer


def _transcribe(name: str, samples: bytes) -> str:
    model, processor = _load(name, "AutoModelForSpeechSeq2Seq")
    import numpy as np

    # (samples,), scaled from 16-bit integers to between -1 and 1.
    sound = np.frombuffer(samples, np.int16).astype(np.float32) / 2**15
    if np.abs(sound).max() < SILENCE:
        return ""
    # Whisper takes 30 seconds at a time, and needs timestamps to step through longer audio.
    is_long = len(sound) > processor.feature_extractor.n_samples
    inputs = processor(
        sound,
        sampling_rate=SAMPLE_RATE,
        return_tensors="pt",
        return_attention_mask=True,
        truncation=False,
        padding="longest" if is_long else "max_length",
    )
    output = model.generate(**inputs.to(model.device, model.dtype), return_timestamps=is_long)
    texts = processor.batch_decode(
        output, skip_special_tokens=True, clean_up_tokenization_spaces=False
    )
    return str(texts[0]).strip()


@cache
def _load(name: str, loader: str) -> tuple[Any, Any]:
    with loading(repr(name)):
        import transformers

        from topoloom.workers.local.weights import load_model

        model = load_model(getattr(transformers, loader), Source(name))
        processor = transformers.AutoProcessor.from_pretrained(name, trust_remote_code=False)
    pictures = getattr(processor, "image_processor", None)
    if model.device.type == "cpu" and hasattr(pictures, "do_image_splitting"):
        # SmolVLM would otherwise read up to 17 tiles, each costing seconds on a CPU.
        processor.image_processor.do_image_splitting = False
    return model, processor
