"""Decoding attachments into pixels and samples, within size limits, and encoding them again."""

import io
import wave
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from topoloom.errors import needs_extra
from topoloom.record import Attachment
from topoloom.workers.local.multimodal import SAMPLE_RATE
from topoloom.workers.tools.base import ToolError

with needs_extra("tools", "Analysing images, audio and video"):
    import av
    from PIL import Image, ImageOps

MAX_SECONDS = 3_600
MAX_PIXELS = 80_000_000
LONGEST_SIDE = 1_024

_IMAGE_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")
# Only self-contained formats: FFmpeg would follow a playlist to other files and addresses.
_CONTAINERS = "wav,mp3,flac,ogg,aac,aiff,caf,amr,mov,matroska,avi,asf,flv,mpeg,mpegts"


def read_picture(file: Attachment) -> Image.Image:
    """An image upright, on white where it is transparent, and no larger than a model needs."""
    try:
        opened = Image.open(io.BytesIO(file.data), formats=_IMAGE_FORMATS)
        _check_size(file, *opened.size)
        opened.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
        upright = ImageOps.exif_transpose(opened).convert("RGBA")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        formats = ", ".join(_IMAGE_FORMATS)
        raise ToolError(f"{file.name} is damaged, too large, or not one of {formats}.") from error
    return Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright).convert("RGB")


def read_sound(file: Attachment) -> bytes:
    """The soundtrack as 16-bit mono samples at `SAMPLE_RATE`. Empty if there is none."""
    samples = bytearray()
    with _container(file) as container:
        if not container.streams.audio:
            return b""
        resampler = av.AudioResampler("s16", "mono", SAMPLE_RATE)
        for frame in _then_flush(container.decode(audio=0)):
            for piece in resampler.resample(frame):
                # A plane's buffer is padded beyond its samples.
                samples += bytes(piece.planes[0])[: 2 * piece.samples]
            _check_length(file, len(samples) / 2 / SAMPLE_RATE)
    return bytes(samples)


def read_frames(file: Attachment, count: int) -> list[tuple[float, Image.Image]]:
    """The middle frame of each of `count` equal parts, with its time in seconds."""
    with _container(file) as container:
        if not container.streams.video:
            return []
        stream = container.streams.video[0]
        _check_size(file, stream.cctx.width, stream.cctx.height)
        # Recordings often state no duration, so the packets' own times are read.
        times, key_frames = _index(container.demux(stream))
        tick = float(stream.time_base or 0)
        if not times:
            return []
        _check_length(file, (times[-1] - times[0]) * tick)
        wanted = sorted({times[len(times) * (2 * n + 1) // (2 * count)] for n in range(count)})
        frames = []
        for time in wanted:
            before = [place for shown, place in key_frames if shown <= time]
            container.seek(max(before, default=times[0]), stream=stream)
            reached = (each for each in container.decode(stream) if (each.pts or 0) >= time)
            if (frame := next(reached, None)) is not None:
                # PyAV keeps the converter, and one with threads would hang any later fork.
                picture = frame.to_image(threads=1).rotate(frame.rotation, expand=True)
                picture.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
                frames.append((((frame.pts or 0) - times[0]) * tick, picture))
    return frames


def as_png(name: str, picture: Image.Image) -> Attachment:
    file = io.BytesIO()
    picture.save(file, "PNG")
    return Attachment.from_bytes(name, file.getvalue(), "image/png")


def as_wav(name: str, samples: bytes) -> Attachment:
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        writer.writeframes(samples)
    return Attachment.from_bytes(name, file.getvalue(), "audio/wav")


@contextmanager
def _container(file: Attachment) -> Iterator[av.container.InputContainer]:
    options = {"format_whitelist": _CONTAINERS}
    try:
        with av.open(io.BytesIO(file.data), "r", container_options=options) as container:
            yield container
    except (av.FFmpegError, ValueError) as error:
        raise ToolError(f"{file.name} is damaged, or not a common audio or video file.") from error


def _index(packets: Iterator[av.Packet[Any]]) -> tuple[list[int], list[tuple[int, int]]]:
    """Every frame's presentation time, sorted, and each key frame's (presentation, decode) time."""
    times, key_frames = [], []
    for packet in packets:
        if stamps := [stamp for stamp in (packet.pts, packet.dts) if stamp is not None]:
            times.append(stamps[0])
            if packet.is_keyframe:
                key_frames.append((stamps[0], stamps[-1]))
    return sorted(times), key_frames


def _then_flush(frames: Iterator[av.AudioFrame]) -> Iterator[av.AudioFrame | None]:
    yield from frames
    yield None  # makes the resampler give up its buffered samples


def _check_size(file: Attachment, width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ToolError(f"{file.name} has more than {MAX_PIXELS:,} pixels. Make it smaller.")


def _check_length(file: Attachment, seconds: float) -> None:
    if seconds > MAX_SECONDS:
        raise ToolError(f"{file.name} lasts more than {MAX_SECONDS:,} seconds. Split it.")
