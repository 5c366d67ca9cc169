"""Users' names, their roles, and what they may do with a session."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator

Role = Literal["member", "admin", "auditor"]
# Each includes those before it. To continue is also to cancel; only one who owns may delete or share.
Access = Literal["read", "continue", "own"]

MAX_USER_LENGTH = 200
_USER = re.compile(rf"[a-z0-9_][a-z0-9_.@+:/|=#'~*\[\]-]{{0,{MAX_USER_LENGTH - 1}}}")


def user_name(text: str) -> str:
    """The one form in which a name is stored. Only ASCII, so that no name can pass for another."""
    if text.isascii() and _USER.fullmatch(name := text.strip().lower()):
        return name
    raise ValueError(
        f"a user's name has 1 to {MAX_USER_LENGTH} ASCII letters, digits and signs such as . _ - @ + : /, "
        "and starts with a letter or a digit"
    )


UserName = Annotated[str, AfterValidator(user_name)]
