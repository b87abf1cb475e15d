"""Small videos, written with PyAV."""

from fractions import Fraction

import av
import numpy as np


def write_video(path, frames, times=None, form="yuv420p", rotation=0, colorspace=None, crf=1):
    """`times` are in milliseconds."""
    with av.open(str(path), "w") as file:
        stream = file.add_stream("h264", 25, options={"crf": str(crf), "preset": "veryfast"})
        stream.codec_context.time_base = stream.time_base = Fraction(1, 1000)
        stream.pix_fmt = form
        if colorspace:
            stream.codec_context.colorspace = 1
        if rotation:
            stream.set_display_rotation(rotation)
        for index, rgb in enumerate(frames):
            if not index:
                stream.height, stream.width = rgb.shape[:2]
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(rgb), "rgb24")
            frame = frame.reformat(format=form, dst_colorspace=colorspace)
            frame.pts, frame.time_base = times[index] if times else 40 * index, stream.time_base
            frame.time_base = Fraction(1, 1000)
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


def read_video(path):
    """The times in milliseconds, and the frames."""
    with av.open(str(path)) as file:
        frames = list(file.decode(video=0))
    return [round(1000 * x.time) for x in frames], [x.to_ndarray(format="rgb24") for x in frames]
