"""Times `plr extract` on a long 1080p video, beside an earlier plr and beside decoding alone.

    python benchmarks/speed_videos.py CLIP [--minutes 60] [--earlier CHECKOUT]

The clip's packets are repeated to that length. CHECKOUT is run with this environment's packages.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import av

DECODE = """
import av, sys
with av.open(sys.argv[1]) as video:
    video.streams.video[0].cctx.thread_type = "AUTO"
    for frame in video.decode(video=0): pass
"""


def repeat(clip, path, seconds):
    """-> its true length"""
    with av.open(path, "w") as new, av.open(clip) as first:
        given, start = first.streams.video[0], 0
        stream = new.add_stream_from_template(given)
        while start * given.time_base < seconds:
            with av.open(clip) as old:
                for packet in old.demux(video=0):
                    if packet.dts is not None:
                        packet.pts, packet.dts, packet.stream = packet.pts + start, packet.dts + start, stream
                        new.mux(packet)
            start += given.duration
        return float(start * given.time_base)


def timed(*arguments, checkout=None):
    """-> seconds, and the most memory in MB"""
    path = {"PYTHONPATH": f"{checkout}/service:{checkout}/model_export"} if checkout else {}
    began = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], env=os.environ | path, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {arguments}")
    return time.perf_counter() - began, usage.ru_maxrss / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clip", type=Path)
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--earlier", type=Path, metavar="CHECKOUT")
    arguments = parser.parse_args()
    ways = {"default": ((), None), "--see motion": (("--see", "motion"), None)}
    ways |= {"earlier default": ((), arguments.earlier)} if arguments.earlier else {}
    with tempfile.TemporaryDirectory() as folder:
        short, long = (Path(folder, name) for name in ("short", "long"))
        for videos, wanted in ((short, 1), (long, 60 * arguments.minutes)):
            videos.mkdir()
            length = repeat(arguments.clip, videos / "video.mp4", wanted)

        def report(name, seconds, memory):
            print(f"{name:<16} {seconds:7.1f} s, {length / seconds:4.1f} times real time, {memory:4.0f} MB", flush=True)

        report("decoding alone", *timed("-c", DECODE, long / "video.mp4"))
        for name, (options, checkout) in ways.items():
            # The short one first, so that the encoder has been fetched and prepared.
            for videos in (short, long):
                out = Path(folder, f"{videos.name} {name}")
                figures = timed("-m", "plr", "extract", videos, "--out", out, *options, checkout=checkout)
            report(name, *figures)


if __name__ == "__main__":
    main()
