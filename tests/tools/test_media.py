import base64
import io
import math
import multiprocessing
import shutil
import subprocess
import wave

import av
import numpy as np
import pytest
from PIL import Image

from topoloom.errors import CallError, InputError
from topoloom.loops import in_thread, run_sync
from topoloom.record import Attachment
from topoloom.workers import Worker
from topoloom.workers.tools import analyze_audio, analyze_image, analyze_video, codecs, media
from topoloom.workers.tools.codecs import read_frames

COLOURS = [(255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 0)]


def worker(*capabilities):
    return Worker("seer", lambda request: "", capabilities=capabilities)


def image(picture, kind="PNG", **options):
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return file.getvalue()


def clip(container, *, video=None, audio=None, rotation=0):
    """Four seconds: one colour a second, and a stereo tone."""
    file = io.BytesIO()
    with av.open(file, "w", format=container) as output:
        pictures = video and output.add_stream(video, rate=5, width=64, height=32)
        sound = audio and output.add_stream(audio, rate=48_000, layout="stereo")
        if pictures:
            if rotation:
                pictures.set_display_rotation(rotation)
            for n in range(20):
                frame = av.VideoFrame.from_image(Image.new("RGB", (64, 32), COLOURS[n // 5]))
                output.mux(pictures.encode(frame))
            output.mux(pictures.encode())
        if sound:
            tone = np.sin(np.arange(4 * 48_000) * 2 * math.pi * 440 / 48_000) / 2
            frame = av.AudioFrame.from_ndarray(np.float32([tone, tone]), "fltp", "stereo")
            frame.sample_rate = 48_000
            output.mux(sound.encode(frame))
            output.mux(sound.encode())
    return file.getvalue()


def content(block):
    return io.BytesIO(base64.b64decode(block["base64"]))


@pytest.fixture
def stand_ins(monkeypatch):
    """In place of the local models: one names the nearest colour, the other the length."""

    async def answer_about_image(model, picture, question):
        gaps = [math.dist(colour, picture.getpixel((5, 5))) for colour in COLOURS]
        return ["red", "green", "blue", "yellow"][gaps.index(min(gaps))]

    async def transcribe(model, samples):
        return f"{round(len(samples) / 32_000)} seconds of it" if samples else ""

    monkeypatch.setattr(media, "answer_about_image", answer_about_image)
    monkeypatch.setattr(media, "transcribe", transcribe)


def test_a_photo_is_turned_upright_and_transparency_becomes_white():
    exif = Image.Exif()
    exif[0x0112] = 6
    photo = Attachment.from_bytes("a.jpg", image(Image.new("RGB", (4096, 2048)), "JPEG", exif=exif))
    assert codecs.read_picture(photo).size == (512, 1024)
    clear = Attachment.from_bytes("a.png", image(Image.new("RGBA", (2, 2))))
    assert codecs.read_picture(clear).getpixel((0, 0)) == (255, 255, 255)


def test_a_phone_video_is_turned_upright():
    video = Attachment.from_bytes("a.mp4", clip("mp4", video="mpeg4", rotation=90))
    assert codecs.read_frames(video, 1)[0][1].size == (32, 64)


@pytest.mark.parametrize(
    ("container", "codec"),
    [("wav", "pcm_s16le"), ("mp3", "mp3"), ("flac", "flac"), ("ogg", "libopus"), ("ipod", "aac")],
)
def test_any_common_recording_gives_the_same_sound(container, codec):
    samples = np.frombuffer(
        codecs.read_sound(Attachment.from_bytes("a", clip(container, audio=codec))), np.int16
    )
    assert len(samples) == pytest.approx(64_000, rel=0.02)
    assert np.abs(np.fft.rfft(samples[:16_000])).argmax() == 440


def test_a_tag_that_is_not_utf8_does_not_stop_decoding():
    encoded = clip("wav", audio="pcm_s16le")
    assert b"Lavf" in encoded  # FFmpeg's own name, in the file's software tag
    latin1 = Attachment.from_bytes("a.wav", encoded.replace(b"Lavf", "Café".encode("latin-1")))
    assert codecs.read_sound(latin1) == codecs.read_sound(Attachment.from_bytes("a.wav", encoded))


@pytest.mark.parametrize(
    ("name", "container", "video", "audio"),
    [
        ("a.mp4", "mp4", "libx264", "aac"),
        ("a.webm", "webm", "libvpx", "libopus"),
        ("a.avi", "avi", "mpeg4", "mp3"),
        ("a.mpg", "mpegts", "libx264", "mp2"),
    ],
)
def test_a_video_is_told_frame_by_frame(host, use, stand_ins, name, container, video, audio):
    host.attach(name, clip(container, video=video, audio=audio))
    assert use(analyze_video(), question="Colour?").text.splitlines() == [
        "At 0.4 s: red",
        "At 1.4 s: green",
        "At 2.4 s: blue",
        "At 3.4 s: yellow",
        "Speech: 4 seconds of it",
    ]


@pytest.mark.parametrize(
    ("capabilities", "sent", "transcribed"),
    [
        (["video"], ["video"], False),
        (["image", "audio"], ["image", "image", "audio"], False),
        (["image"], ["image", "image"], True),
    ],
)
def test_a_worker_gets_a_video_as_it_can_take_it(
    host, use, stand_ins, capabilities, sent, transcribed
):
    host.attach("a.mp4", clip("mp4", video="mpeg4", audio="aac"))
    reply = use(analyze_video(worker(*capabilities), frames=2), question="What happens?")
    [[prompt, *blocks]] = host.asked
    assert reply.text == "the worker's answer"
    assert [block["type"] for block in blocks] == sent
    assert prompt["text"].startswith("What happens?")
    assert ("4 seconds of it" in prompt["text"]) == transcribed


def test_a_worker_gets_only_the_named_file_in_a_format_that_providers_take(host, use):
    host.attach("a.png", image(Image.new("RGB", (3, 3))))
    host.attach("b.bmp", image(Image.new("RGB", (7, 7)), "BMP"))
    host.attach("c.flac", clip("flac", audio="flac"))
    use(analyze_image(worker("image")), question="?", name="b.bmp")
    use(analyze_audio(worker("audio")))
    [[_, picture], [_, sound]] = host.asked
    assert Image.open(content(picture), formats=["PNG"]).size == (7, 7)
    with wave.open(content(sound)) as reader:
        assert reader.getnframes() == 64_000


def test_a_workers_failure_is_told_to_the_model_but_a_stopped_run_is_not(host, use):
    host.attach("a.png", image(Image.new("RGB", (3, 3))))
    faults = [CallError("it refused"), RuntimeError("the run stopped")]

    async def fail(*args):
        raise faults.pop(0)

    host.ask = fail
    assert use(analyze_image(worker("image")), question="?").text == "it refused"
    with pytest.raises(RuntimeError, match="the run stopped"):
        use(analyze_image(worker("image")), question="?")


@pytest.mark.parametrize(
    ("make", "name"), [(analyze_image, "a.png"), (analyze_audio, "a.wav"), (analyze_video, "a.mp4")]
)
def test_a_damaged_or_missing_file_and_an_unfit_worker_are_refused(host, use, make, name):
    assert "This run has no" in use(make(), question="?", name=name).text
    host.attach(name, b"not media")
    assert "is damaged" in use(make(), question="?").text
    with pytest.raises(InputError, match="'seer' lacks the capability"):
        make(worker("code"))


def test_a_playlist_cannot_reach_a_file_that_is_not_attached(host, use, tmp_path, monkeypatch):
    (tmp_path / "private.wav").write_bytes(clip("wav", audio="pcm_s16le"))
    monkeypatch.chdir(tmp_path)
    host.attach("a.wav", b"ffconcat version 1.0\nfile private.wav\n")
    assert use(analyze_audio(worker("audio"))).status == "error"
    assert host.asked == []


def test_size_and_length_are_limited(host, use, monkeypatch):
    monkeypatch.setattr(codecs, "MAX_SECONDS", 2)
    host.attach("a.png", image(Image.new("1", (9000, 9000))))
    host.attach("a.wav", clip("wav", audio="pcm_s16le"))
    host.attach("a.mp4", clip("mp4", video="mpeg4"))
    assert "80,000,000 pixels" in use(analyze_image(), question="?").text
    assert "more than 2 seconds" in use(analyze_audio()).text
    assert "more than 2 seconds" in use(analyze_video(), question="?").text


@pytest.mark.models
@pytest.mark.skipif(not shutil.which("espeak-ng"), reason="espeak-ng speaks the test's clip")
def test_whisper_hears_past_thirty_seconds_and_invents_nothing_in_silence(host, use):
    def say(text):
        spoken = subprocess.check_output(["espeak-ng", "-s", "130", "--stdout", text])
        return codecs.read_sound(Attachment.from_bytes("a.wav", spoken))

    silence = bytes(29 * 32_000)
    speech = say("Good morning to you all.") + silence + say("The answer is on the table.")
    host.attachments = codecs.as_wav("long.wav", speech), codecs.as_wav("quiet.wav", silence)
    tool = analyze_audio(model="openai/whisper-tiny")
    heard = use(tool, name="long.wav").text.lower()
    assert "morning" in heard and "table" in heard
    assert use(tool, name="quiet.wav").text == "(Nothing is said.)"


def test_a_process_can_fork_after_it_has_read_a_video():
    video = Attachment.from_bytes("a.mp4", clip("mp4", video="mpeg4"))
    assert run_sync(in_thread(read_frames, video, 2))
    child = multiprocessing.get_context("fork").Process(target=int, daemon=True)
    child.start()
    child.join(30)
    child.kill()
    assert child.exitcode == 0
