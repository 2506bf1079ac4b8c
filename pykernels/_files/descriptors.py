"""File descriptors that are closed together."""

import os
from typing import Self


class Descriptors(list[int]):
    """Closes them at the end of a `with`, sooner than an ExitStack would."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while self:
            os.close(self.pop())
