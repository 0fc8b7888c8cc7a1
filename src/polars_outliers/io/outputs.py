"""Output files: never an input, another existing file only on request, and all or nothing."""

import errno
import os
import stat
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

from polars_outliers.base.errors import OutlierError
from polars_outliers.io.atomic import check_replaceable, publish, staging
from polars_outliers.io.buckets import Address, Place, each, place
from polars_outliers.io.paths import InputFile, check_unchanged, real_paths


def names_folder(text: str) -> bool:
    """Tell whether an output's name asks for a folder, with a file for each input."""
    named = place(text)
    is_one = isinstance(named, Path) and os.path.isdir(named)
    return is_one or text.endswith(("/", os.sep)) or not named.suffix


class Outputs:
    """The files that a job will write, checked before it does any work."""

    def __init__(
        self,
        targets: Iterable[Place | None],
        inputs: Iterable[Place | None],
        force: bool,
        advice: str = "pass --force",
    ) -> None:
        self.targets = [target for target in targets if target is not None]
        given = [path for path in inputs if path is not None]
        self._files = [path.stat() for path in given if isinstance(path, Path) and path.exists()]
        # Files are told apart as the system does it, through links and letter case.
        self._inputs = {*given, *((file.st_dev, file.st_ino) for file in self._files)}
        self._force, self._advice = force, advice
        self._real: dict[Place, Place] = {}
        alike: dict[str, list[Path]] = defaultdict(list)
        for target, real in zip(self.targets, real_paths(self.targets), strict=True):
            others = alike[unicodedata.normalize("NFC", str(real)).casefold()]
            if real in self._real or any(_are_one_file(real, other) for other in others):
                raise OutlierError(f"{target} is named as two outputs: give each its own file")
            self._real[real] = target
            others += [real] if isinstance(real, Path) else []
        list(each(self._check, self.targets))

    def _check(self, target: Place) -> None:
        """Refuse to write over what should be kept."""
        identity: object = target
        if isinstance(target, Path):
            try:
                status = target.stat()
            except (FileNotFoundError, NotADirectoryError):  # Windows raises the first for both.
                nearest = next(filter(Path.exists, target.parents), None)
                if nearest and nearest.is_dir():
                    return
                cause = f"{nearest} is not a folder" if nearest else "there is no such drive"
                raise OutlierError(f"can't write {target}: {cause}") from None
            except OSError as error:
                raise OutlierError(f"can't write {target}: {error.strerror}") from None
            if not stat.S_ISREG(status.st_mode):
                raise OutlierError(f"{target} is not a regular file: name another")
            identity = status.st_dev, status.st_ino
        if identity in self._inputs:
            raise OutlierError(f"{target} is an input, which is never overwritten: name another")
        if not self._force and target.exists():
            raise OutlierError(f"{target} exists: {self._advice} to replace it")
        if isinstance(target, Path):
            with _naming(target):
                check_replaceable(target.resolve() if target.is_symlink() else target)

    def _allowed(self, group: int) -> int:
        """Give permissions to a group, or to others, only if they may read every input."""
        allowed = stat.S_IRWXU | stat.S_IRWXG | stat.S_IRWXO
        for mode, own in {(file.st_mode, file.st_gid) for file in self._files}:
            if not mode & stat.S_IROTH:
                allowed &= ~stat.S_IRWXO
            if not mode & (stat.S_IRGRP if own == group else stat.S_IROTH):
                allowed &= ~stat.S_IRWXG
        return allowed

    @contextmanager
    def writing(
        self, sources: Sequence[InputFile], *, shared: bool = False
    ) -> Iterator[dict[Place, Place]]:
        """Give a draft for each target. They take their places last to first, on success.

        `shared` drafts can be written from other machines, so an address is its own draft.
        """
        drafts: dict[Place, Place] = {}
        landed: list[Place] = []
        allowed = cache(self._allowed)

        @cache
        def stage(folder: Path | None) -> Path:
            if folder and not folder.exists():
                return stage(folder.parent)
            made = stack.enter_context(staging(folder))
            if folder and shared:  # Workers may run under another account.
                made.chmod(folder.stat().st_mode & (stat.S_ISGID | allowed(made.stat().st_gid)))
            return made

        def land(real: Place) -> None:
            if isinstance(draft := drafts[self._real[real]], Path):
                with _naming(self._real[real]):
                    if isinstance(real, Path) and not real.parent.exists():
                        real.parent.mkdir(parents=True, exist_ok=True)
                    publish(draft, real, allowed(draft.stat().st_gid))
                landed.append(real)

        with ExitStack() as stack:
            for real, target in self._real.items():
                with _naming(target):
                    if isinstance(real, Address) and shared:
                        drafts[target] = real
                    else:
                        folder = stage(real.parent if isinstance(real, Path) else None)
                        drafts[target] = folder / f"{len(drafts)}.partial"
            try:
                yield drafts
                check_unchanged(sources)
                waiting = [target for target, draft in drafts.items() if isinstance(draft, Path)]
                list(each(self._check, waiting))
                # The last has landed before any other sets out: it is the record of changes.
                order = list(reversed(self._real))
                for last in order[:1]:
                    with _undone_unless(lambda: len(landed) > 1, last, drafts[self._real[last]]):
                        land(last)
                        list(each(land, order[1:], waits=True))
            except OSError as error:
                # Python's errors have a file's name, and Polars' only mention it.
                said = f"{error.filename} {error}"
                named = [path for path, draft in drafts.items() if str(draft) in said]
                if not named and error.errno not in (errno.ENOSPC, errno.EFBIG):
                    raise
                cause = error.strerror or str(error).partition(" (os error")[0]
                raise OutlierError(f"can't write {(named or self.targets)[0]}: {cause}") from error


@contextmanager
def _naming(target: Place) -> Iterator[None]:
    """Name a local output in an error, and not its draft. A bucket's errors have their address."""
    try:
        yield
    except OSError as error:
        if isinstance(target, Address):
            raise
        raise OutlierError(f"can't write {target}: {error.strerror}") from error


@contextmanager
def _undone_unless(is_needed: Callable[[], bool], file: Place, draft: Place) -> Iterator[None]:
    """If the block fails, put a local file back as it was, unless what replaced it is needed."""
    if not (isinstance(file, Path) and isinstance(draft, Path)):
        yield
        return
    old, existed = draft.with_suffix(".old"), file.exists()
    with suppress(OSError):  # It may not exist, and not every file system has links.
        os.link(file, old)
    try:
        yield
    except Exception:
        if not (is_needed() or draft.exists()):
            with suppress(OSError):
                if existed:
                    os.replace(old, file)
                else:
                    file.unlink()
        raise


def _are_one_file(one: Place, other: Path) -> bool:
    """Ask the file system about names that differ only in letter case, or in Unicode's forms."""
    if not isinstance(one, Path):
        return False
    unlike = [pair for pair in zip(one.parts, other.parts, strict=True) if pair[0] != pair[1]]
    with _naming(one), staging(next(filter(Path.exists, one.parents))) as folder:
        probe, twin = (folder.joinpath(*parts) for parts in zip(*unlike, strict=True))
        probe.mkdir(parents=True)
        return twin.exists()
