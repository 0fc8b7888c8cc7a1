"""Output files: never an input, another existing file only on request, and all or nothing."""

import errno
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from polars_outliers.base.atomic import replacing
from polars_outliers.base.errors import OutlierError
from polars_outliers.files.paths import Source


class Outputs:
    """The files that a command will write, checked before it does any work."""

    def __init__(
        self, targets: Iterable[Path | None], inputs: Iterable[Path | None], force: bool
    ) -> None:
        self.targets = [path for path in targets if path is not None]
        self._inputs = {_identity(path) for path in inputs if path is not None and path.exists()}
        self._force = force
        self.check()

    def check(self) -> None:
        """Refuse to write over what should be kept."""
        seen = set()
        for path in self.targets:
            if path.resolve() in seen:
                raise OutlierError(f"{path} is named as two outputs: give each its own file")
            seen.add(path.resolve())
            if not (folder := next(filter(Path.exists, path.absolute().parents))).is_dir():
                raise OutlierError(f"can't write {path}: {folder} is not a folder")
            if not path.exists():
                continue
            if _identity(path) in self._inputs:
                raise OutlierError(f"{path} is an input, which is never overwritten: name another")
            if not path.is_file():
                raise OutlierError(f"{path} is not a regular file: name another")
            if not self._force:
                raise OutlierError(f"{path} exists: pass --force to replace it")

    @contextmanager
    def writing(self, sources: Sequence[Source]) -> Iterator[dict[Path, Path]]:
        """Give a draft path for each target. They take their places last to first, on success."""
        drafts: dict[Path, Path] = {}
        try:
            with ExitStack() as stack:
                for path in self.targets:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    drafts[path] = stack.enter_context(replacing(path))
                yield drafts
                for source in sources:
                    source.check_unchanged()
                self.check()
        except OSError as error:
            named = [path for path, draft in drafts.items() if str(draft) in str(error)]
            if not named and error.errno not in (errno.ENOSPC, errno.EFBIG):
                raise
            cause = error.strerror or str(error).partition(" (os error")[0]
            raise OutlierError(f"can't write {(named or self.targets)[0]}: {cause}") from error


def _identity(path: Path) -> tuple[int, int]:
    """Tell files apart as the system does, through links and letter case."""
    status = os.stat(path)
    return status.st_dev, status.st_ino
