"""`predict` on video files and live sources."""

import http.server
import os
import signal
import socket
import struct
import subprocess
import threading
import time
import tracemalloc
from contextlib import suppress

import numpy as np
import pytest

from rotbench import Detections, RotbenchError, Video
from rotbench.geometry import signed
from rotbench.images import encode_image, read_image
from rotbench.jobs.predict import predict
from rotbench.video.sources import Source
from tests import blobs
from tests.helpers import BLOBS, ROOT, command, contents, read_json, save_image
from tests.videos import red_direction, scene, use_red_probe, view, write_spin

VANILLA = "--model", BLOBS, "--method", "vanilla"


def outputs(folder):
    return read_json(folder / "detections.json"), read_json(folder / "videos.json")


@pytest.mark.parametrize("method", ["steer", "tta4", "vanilla"])
def test_each_frame_has_its_entry_and_picture(tmp_path, rotbench, monkeypatch, method):
    use_red_probe(monkeypatch)
    clip, out = write_spin(tmp_path / "in" / "a.mp4"), tmp_path / "out"
    rotbench("predict", clip, "--model", BLOBS, "--method", method, "--out", out)
    entries, [summary] = outputs(out)
    assert [(e["frame"], e["time"]) for e in entries] == [(n, n / 25) for n in range(12)]
    assert (summary["frames"], summary["cut_off"]) == (12, False)
    for entry, drawn, frame in zip(entries, Video(out / "videos/a.mp4"), Video(clip), strict=True):
        roll = np.radians(10 * entry["frame"])
        box = np.array(entry["detections"][0]["xyxy"])
        wanted = 80 - 37 * np.sin(roll), 60 - 37 * np.cos(roll)
        assert (box[:2] + box[2:]) / 2 == pytest.approx(wanted, abs=2)
        left, top = box[:2].round().astype(int)
        assert np.abs(drawn.pixels[top, left].astype(int) - frame.pixels[top, left]).max() > 40
        if method == "steer":
            assert abs(signed(entry["angle"] - 10 * entry["frame"])) < 3
    kinds = ("level", "rolled") if method == "steer" else (None, None)
    assert (entries[0]["scene"], entries[-1]["scene"]) == kinds


@pytest.mark.parametrize("method", [["vote8"], ["radial", "--centre", "80,60"]])
def test_oriented_boxes_on_video(tmp_path, rotbench, method):
    clip, out = write_spin(tmp_path / "in" / "a.mp4", 3, 40), tmp_path / "out"
    arguments = "predict", clip, "--model", BLOBS, "--out", out, "--method", *method
    rotbench(*arguments, "--draw-above", 0)
    for entry, roll in zip(outputs(out)[0], np.radians([0, 40, 80]), strict=True):
        centre = np.mean(entry["detections"][0]["corners"], axis=0)
        assert centre == pytest.approx((80 - 37 * np.sin(roll), 60 - 37 * np.cos(roll)), abs=2)
    if "radial" in method:
        assert "centre" in rotbench.fails(*arguments[:-1], "70,60", "--draw-above", 0)


def test_a_folder_of_images_and_videos_with_awkward_names(tmp_path, rotbench):
    save_image(tmp_path / "in" / "a.png")
    write_spin(tmp_path / "in" / "a.mp4", 2)
    write_spin(tmp_path / "in" / "a.AVI", 3, codec="MJPG")
    write_spin(tmp_path / "in" / "b.mp4", 4).rename(tmp_path / "in" / "12:30 é %d\udce9.mp4")
    rotbench("predict", tmp_path / "in", *VANILLA, "--out", tmp_path / "out")
    entries, summaries = outputs(tmp_path / "out")
    assert len(entries) == 10 and "frame" not in entries[0]
    lengths = [len(list(Video(tmp_path / "out" / summary["video"]))) for summary in summaries]
    assert lengths == [summary["frames"] for summary in summaries] == [4, 3, 2]


@pytest.mark.parametrize("clockwise", [1, 2, 3])
def test_a_phones_rotation_tag(tmp_path, clockwise):
    clip = write_spin(tmp_path / "a.mp4", 1)
    [stored], content = Video(clip), bytearray(clip.read_bytes())
    cos, sin = [(0, 1), (-1, 0), (0, -1)][clockwise - 1]
    matrix = [value << 16 for value in (cos, sin, 0, -sin, cos, 0, 0, 0, 2**14)]
    struct.pack_into(">9i", content, content.rindex(b"tkhd") + 44, *matrix)
    clip.write_bytes(content)
    [shown] = Video(clip)
    assert np.array_equal(shown.pixels, np.rot90(stored.pixels, -clockwise))


def test_times_follow_a_rate_that_varies(tmp_path):
    clip = write_spin(tmp_path / "a.mkv", 4, codec="MJPG", rate=10)
    content = clip.read_bytes()
    # The second frame's block: track 1, at 100 ms in its cluster.
    block = bytes([0x81, 0, 100, 0x80, 0xFF, 0xD8])
    clip.write_bytes(content.replace(block, bytes([0x81, 0, 30]) + block[3:], 1))
    assert [frame.time for frame in Video(clip)] == pytest.approx([0, 0.03, 0.2, 0.3])


def test_levelling(tmp_path, rotbench):
    clip, out = write_spin(tmp_path / "in" / "a.mp4", step=35), tmp_path / "out"
    (tmp_path / "imu.csv").write_text(
        "time,roll\n" + "\n".join(f"{n / 9},{875 * n / 9 % 360}" for n in range(5))
    )
    options = "--model", BLOBS, "--level", "--draw-above", 2
    rotbench("predict", clip, *options, "--angle", tmp_path / "imu.csv", "--out", out)
    assert [e["angle"] for e in outputs(out)[0]] == [35 * n % 360 for n in range(12)]
    frames = [frame.pixels for frame in Video(out / "videos" / "a.mp4")]
    assert len(frames) == 12 and {frame.shape for frame in frames} == {(200, 200, 3)}
    assert max(abs(red_direction(frame)) for frame in frames) < 2

    photo = save_image(tmp_path / "b.png", view(scene(), 130))
    rotbench("predict", photo, *options, "--angle", 130, "--out", tmp_path / "still")
    assert abs(red_direction(read_image(tmp_path / "still" / "pictures" / "b.jpg"))) < 2
    assert "finds no roll" in rotbench.fails("predict", clip, *VANILLA, "--level")


def test_frames_past_the_log_are_estimated_and_counted(tmp_path, rotbench, monkeypatch):
    use_red_probe(monkeypatch)
    clip, out = write_spin(tmp_path / "in" / "a.mp4"), tmp_path / "out"
    (tmp_path / "imu.csv").write_text("".join(f"{500 + n / 50},{5 * n}\n" for n in range(10)))
    arguments = "predict", clip, "--model", BLOBS, "--angle", tmp_path / "imu.csv", "--out", out
    assert "--log-start '500.0'" in rotbench.fails(*arguments)
    assert "6 outside the log" in rotbench(*arguments, "--log-start", 499.999).err
    angles = np.array([entry["angle"] for entry in outputs(out)[0]])
    assert np.abs(signed(angles - 10 * np.arange(12))).max() < 6


@pytest.mark.parametrize("name", ["a.avi", "a.mkv"])
def test_a_cut_off_file_gives_its_frames_and_says_where_it_ends(tmp_path, rotbench, name):
    clip = write_spin(tmp_path / "in" / name, 40, codec="MJPG")
    assert "cut off" not in rotbench("predict", clip, *VANILLA, "--out", tmp_path / "whole").err
    clip.write_bytes(clip.read_bytes()[: clip.stat().st_size // 2])
    said = rotbench("predict", clip, *VANILLA, "--out", tmp_path / "out").err
    entries, [summary] = outputs(tmp_path / "out")
    assert 17 <= len(entries) <= 21 and entries[:17] == outputs(tmp_path / "whole")[0][:17]
    assert summary["cut_off"] and f"the last at {entries[-1]['time']:.2f} s" in said


def test_reading_goes_on_past_a_damaged_frame(tmp_path):
    clip = write_spin(tmp_path / "a.avi", codec="MJPG")
    parts = clip.read_bytes().split(b"\xff\xd8")
    end = parts[5].index(b"\xff\xd9")
    parts[5] = bytes(end) + parts[5][end:]
    clip.write_bytes(b"\xff\xd8".join(parts))
    video = Video(clip)
    assert [round(25 * frame.time) for frame in video] == [0, 1, 2, 3, *range(5, 12)]
    assert video.damaged == 1


def test_files_that_hold_no_video_are_named_together(tmp_path, rotbench):
    clip = write_spin(tmp_path / "a.mp4")
    clip.write_bytes(clip.read_bytes()[:5000])
    (tmp_path / "b.mov").write_text("not a video")
    line = rotbench.fails("predict", clip, tmp_path / "b.mov", tmp_path / "c.mp4", *VANILLA)
    assert "a.mp4: cut off before its index" in line and "b.mov: cannot read" in line
    assert "c.mp4: the video is missing" in line
    assert "camera:0" in rotbench.fails("predict", "0", *VANILLA)


def test_a_resumed_run_is_a_whole_run(tmp_path, monkeypatch):
    use_red_probe(monkeypatch)
    clips = [write_spin(tmp_path / "in" / name, 30, 4) for name in ("a.mp4", "b.mp4")]

    def run(out, calls=np.inf, shift=0, **options):
        def detect(image):
            if len(blobs.calls) >= calls:
                raise KeyboardInterrupt
            found = blobs.detect(image)
            return found.replaced(xyxy=found.xyxy + shift)

        blobs.calls.clear()
        predict(clips, detect, out=tmp_path / out, **options)
        return len(blobs.calls)

    whole = run("whole")
    with pytest.raises(KeyboardInterrupt):
        run("resumed", whole - 20)
    for journal in (tmp_path / "resumed").rglob("*.jsonl"):
        journal.write_text(journal.read_text() + '{"file": "cut in the mid')
    with pytest.raises(RotbenchError, match="other detections"):
        run("resumed", shift=1)
    assert run("resumed") < 30
    assert contents(tmp_path / "resumed") == contents(tmp_path / "whole")


def test_memory_does_not_grow_with_the_clip(tmp_path, monkeypatch):
    use_red_probe(monkeypatch)

    def peak(count):
        clip = write_spin(tmp_path / "in" / f"{count}.mp4", count)
        crowd = Detections([[n, 0, n + 1, 9] for n in range(40)], [0.1] * 40, ["dot"] * 40)
        tracemalloc.start()
        predict([clip], lambda image: crowd, out=tmp_path / str(count))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    # The first run imports and compiles. Keeping 135 more entries would take over 2 MB.
    predict([write_spin(tmp_path / "in" / "a.mp4", 4)], blobs.detect, out=tmp_path / "first")
    assert peak(150) - peak(15) < 1e6


def test_duration(tmp_path):
    clip = write_spin(tmp_path / "in" / "a.mp4")
    assert (
        len(read_json(predict([clip], blobs.detect, "vanilla", duration=0.2, out=tmp_path / "o")))
        == 5
    )


def start_camera(path, count, pause=0.0):
    """A named pipe that sends so many JPEG frames of an odd size."""
    os.mkfifo(path)
    picture = encode_image(view(scene(), 0, size=(161, 121)), ".jpg")

    def send():
        with suppress(BrokenPipeError), path.open("wb", buffering=0) as pipe:
            for _ in range(count):
                pipe.write(picture)
                time.sleep(pause)

    sender = threading.Thread(target=send, daemon=True)
    sender.start()
    return sender


def test_a_live_source_drops_frames_and_counts_them(tmp_path):
    sender, out = start_camera(tmp_path / "camera.mjpeg", 300), tmp_path / "out"

    def slow(image):
        sender.join()
        return blobs.detect(image)

    predict([tmp_path / "camera.mjpeg"], slow, "vanilla", out=out)
    entries, [summary] = outputs(out)
    assert entries[-1]["frame"] == 299 and len(entries) < 100
    assert summary["dropped"] == 300 - len(entries)
    drawn = [frame.pixels.shape for frame in Video(out / "videos" / "live.mp4")]
    assert drawn == [(122, 162, 3)] * len(entries)
    with pytest.raises(RotbenchError, match="start of the recording"):
        predict([tmp_path / "camera.mjpeg"], slow, "vanilla", out=out)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_finishes_a_recording(tmp_path, number):
    start_camera(tmp_path / "camera.mjpeg", 10**5, 0.01)
    arguments = command("predict", tmp_path / "camera.mjpeg", *VANILLA, "--out", tmp_path / "out")
    with subprocess.Popen(arguments, cwd=ROOT) as process:
        while not any(path.stat().st_size for path in tmp_path.rglob("*.jsonl")):
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(number)
    entries, [summary] = outputs(tmp_path / "out")
    assert process.returncode == 0 and len(entries) == summary["frames"] > 0


@pytest.fixture
def server(tmp_path):
    """Serves one recording, and lists the paths that it was asked for."""
    content, asked = write_spin(tmp_path / "served.mkv", 30).read_bytes(), []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *details):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever).start()
        yield f"127.0.0.1:{running.server_port}", asked
        running.shutdown()


def test_an_address_gives_a_whole_recording_and_no_password(tmp_path, server, rotbench):
    host, asked = server
    address = f"http://me:hunter2@{host}/hunter2.mkv?key=hunter2"
    done = rotbench("predict", address, *VANILLA, "--out", tmp_path / "out")
    entries, _ = outputs(tmp_path / "out")
    assert len(entries) == 30 and entries[0]["file"] == f"http://{host}"
    assert set(asked) == {"/hunter2.mkv?key=hunter2"}
    written = [path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file()]
    assert b"hunter2" not in b"".join(written) and "hunter2" not in done.out + done.err


def test_a_failure_is_one_line_with_no_password(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{closed.getsockname()[1]}"
        arguments = command("predict", f"tcp://me:hunter2@{host}", *VANILLA, "--out", tmp_path)
        done = subprocess.run(arguments, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 1 and not done.stdout
    assert done.stderr == f"rotbench: tcp://{host}: cannot open it, or it sends no video\n"


@pytest.mark.parametrize("rest", ["me:p@ss@cam/", "me:p/ss@cam", "cam/pass=ss", "cam?pass=p@ss"])
def test_no_form_of_password_is_shown(rest):
    assert "ss" not in repr(Source.of(f"rtsp://{rest}")).replace("address", "")


def test_a_file_cannot_make_it_open_an_address(tmp_path, server):
    host, asked = server
    playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\nhttp://{host}/a.ts\n#EXT-X-ENDLIST\n"
    (tmp_path / "a.m3u8").write_text(playlist)
    with pytest.raises(RotbenchError, match="cannot read"):
        Video(tmp_path / "a.m3u8")
    assert not asked
