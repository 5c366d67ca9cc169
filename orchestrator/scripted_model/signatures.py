"""Signs reasoning, so that a change on its way back is noticed. There is no key: a session outlives a restart."""

import base64
import hashlib
import secrets

LENGTH = 24


def sign(text: str) -> str:
    return base64.b64encode(hashlib.sha256(text.encode(errors="replace")).digest()).decode()[:LENGTH]


def sealed() -> str:
    """Stands for encrypted reasoning."""
    content = secrets.token_hex(LENGTH // 2)
    return content + sign(content)


def is_sealed(text: str) -> bool:
    return text[LENGTH:] == sign(text[:LENGTH])
