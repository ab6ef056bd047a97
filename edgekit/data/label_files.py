"""Reading a model's class names from a file."""

import json
import re
from pathlib import Path
from typing import Any

from edgekit.data.text import clean_label, read_text
from edgekit.errors import InputError

NUMBERED = re.compile(r"(\d+)\s*[\s:,;]\s*(.+)")


def read_labels(path: Path) -> tuple[str, ...]:
    """Names in class order: one a line, perhaps numbered, or a JSON list or mapping."""
    text = read_text(path)
    if path.suffix.lower() == ".json":
        try:
            names = _from_json(json.loads(text))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise InputError(
                f"{path} is not a list of names, or a mapping between names and the class numbers "
                "0, 1, 2 and so on. Write one name a line in a .txt file."
            ) from error
    else:
        names = _from_lines([line.strip() for line in text.splitlines() if line.strip()])
    if not names:
        raise InputError(f"{path} names no classes. Write one name a line.")
    return tuple(map(clean_label, names))


def _from_json(content: Any) -> list[str]:
    if isinstance(content, list):
        by_number = dict(enumerate(content))
    elif all(isinstance(value, int) for value in content.values()):
        by_number = {number: name for name, number in content.items()}
    else:
        by_number = {int(number): name for number, name in content.items()}
    return [by_number[number].strip() for number in range(len(content))]


def _from_lines(lines: list[str]) -> list[str]:
    numbered = {int(m[1]): m[2] for line in lines if (m := NUMBERED.fullmatch(line))}
    if sorted(numbered) == list(range(len(lines))):
        return [numbered[number] for number in range(len(lines))]
    return lines
