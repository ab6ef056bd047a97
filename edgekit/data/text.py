"""Reading text files as editors and spreadsheets save them."""

import unicodedata
from pathlib import Path

import charset_normalizer

from edgekit.errors import InputError

MAX_TEXT_BYTES = 512 * 2**20


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise InputError(f"{path} is larger than {MAX_TEXT_BYTES >> 20} MB. Split it.")
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    encodings = ["utf_8", "utf_16", "cp1252"]
    text = charset_normalizer.from_bytes(content, cp_isolation=encodings, threshold=1).best()
    if text is None:
        raise InputError(f"{path} is not a text file. Save it as UTF-8.")
    return str(text)


def clean_label(name: str) -> str:
    """macOS stores accents decomposed; a label must not depend on where it was typed."""
    return unicodedata.normalize("NFC", " ".join(name.replace("\0", " ").split()))


def label_key(name: str) -> str:
    """What is left to compare once letter case and word separators are set aside."""
    return clean_label(unicodedata.normalize("NFKC", name).casefold().replace("_", " "))
