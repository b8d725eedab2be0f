"""A script for `images.fit`: given the most pixels a side, bytes and pixels in all, fit the image on stdin to them.

It prints a line of JSON, and then the image: the same bytes, if they were within the limits.
"""

import json
import sys
import warnings
from io import BytesIO
from typing import Any

from PIL import ExifTags, Image, ImageOps

FORMATS = ("PNG", "JPEG", "GIF", "WEBP")
SENT_FORMATS = ("PNG", "JPEG")  # Gemini takes no GIF, and llama.cpp no WebP
JPEG_QUALITY = 85
SHRINK = 0.75  # of each side, for as long as the file is too large


def fit(data: bytes, max_side: int, max_bytes: int) -> tuple[dict[str, Any], bytes]:
    image: Image.Image = Image.open(BytesIO(data), formats=FORMATS)
    format = image.format or ""
    animated = getattr(image, "is_animated", False)
    image.load()
    turned = image.getexif().get(ExifTags.Base.Orientation, 1) != 1
    ImageOps.exif_transpose(image, in_place=True)
    before = image.size
    unusual = format not in SENT_FORMATS or animated or turned or image.mode == "CMYK"
    if unusual or max(before) > max_side or len(data) > max_bytes:
        image = _in_colour(image)
        image.thumbnail((max_side, max_side))
        format = "JPEG" if format in ("JPEG", "MPO") else "PNG"  # JPEG blurs the text in a screenshot
        while len(data := _encoded(image, format)) > max_bytes:
            if format == "JPEG":
                image.thumbnail((SHRINK * max(image.size),) * 2)
            format = "JPEG"
    return {"mime": f"image/{format.lower()}", "before": before, "after": image.size}, data


def _in_colour(image: Image.Image) -> Image.Image:
    """A palette cannot be scaled smoothly, and 16 bits would be clipped to white."""
    if image.mode.startswith("I"):
        image = image.point(lambda value: value / 256)
    mode = "RGBA" if image.has_transparency_data else "RGB"
    return image if image.mode == mode else image.convert(mode)


def _encoded(image: Image.Image, format: str) -> bytes:
    if format == "JPEG" and image.mode == "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    image.save(file := BytesIO(), format, quality=JPEG_QUALITY, icc_profile=None)
    return file.getvalue()


def main(max_side: int, max_bytes: int, max_pixels: int) -> None:
    Image.MAX_IMAGE_PIXELS = max_pixels
    warnings.simplefilter("ignore")
    warnings.simplefilter("error", Image.DecompressionBombWarning)
    try:
        report, data = fit(sys.stdin.buffer.read(), max_side, max_bytes)
    except (Image.DecompressionBombWarning, Image.DecompressionBombError):
        report = {"fault": f"it has over {max_pixels // 10**6} million pixels"}
        data = b""
    except Exception:  # Pillow's decoders have no error class in common
        report = {"fault": "it is damaged, or is no PNG, JPEG, GIF or WebP file"}
        data = b""
    sys.stdout.buffer.write(json.dumps(report).encode() + b"\n" + data)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
