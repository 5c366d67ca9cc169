"""Tells a whole image from a damaged one by its framing. No pixel is decoded."""

import base64
import zlib

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
# As Qwen's models have it. No CLI checks this, so such an image gets as far as the provider.
MAX_ASPECT_RATIO = 200


def media_type(encoded: str) -> str | None:
    """None unless the base64 text holds a whole image."""
    try:
        image = base64.b64decode(encoded, validate=True)
    except ValueError:
        return None
    if image.startswith(PNG_SIGNATURE) and _is_whole_png(memoryview(image)):
        short, long = sorted(int.from_bytes(image[start : start + 4]) for start in (16, 20))
        return "image/png" if long <= MAX_ASPECT_RATIO * short else None
    if image.startswith(b"\xff\xd8\xff") and 0 < image.find(b"\xff\xda") < image.rfind(b"\xff\xd9"):
        return "image/jpeg"
    if image.startswith((b"GIF87a", b"GIF89a")) and image.endswith(b"\0;"):
        return "image/gif"
    if image[:4] + image[8:15] == b"RIFFWEBPVP8" and int.from_bytes(image[4:8], "little") + 8 == len(image):
        return "image/webp"
    return None


def _is_whole_png(image: memoryview) -> bool:
    kinds: list[bytes] = []
    start = len(PNG_SIGNATURE)
    while kinds[-1:] != [b"IEND"]:
        end = start + 8 + int.from_bytes(image[start : start + 4])
        if image[end : end + 4] != zlib.crc32(image[start + 4 : end]).to_bytes(4):
            return False
        kinds.append(bytes(image[start + 4 : start + 8]))
        start = end + 4
    return kinds[0] == b"IHDR" and b"IDAT" in kinds
