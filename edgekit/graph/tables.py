"""Tables of one function for each operator."""

from collections.abc import Callable
from typing import TypeVar

Entry = TypeVar("Entry")


class OperatorTable(dict[str, Entry]):
    def register(self, *operators: str) -> Callable[[Entry], Entry]:
        def add(entry: Entry) -> Entry:
            self.update(dict.fromkeys(operators, entry))
            return entry

        return add
