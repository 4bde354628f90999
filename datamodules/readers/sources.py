"""Find a dataset's files: in a folder, in an archive, or by download."""

import gzip
import os
import tarfile
import zipfile
import zlib
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO

from ...core.errors import InputError
from ...store import cache
from ...store.files import PARTIAL
from ...store.hashing import digest

MAX_UNPACKED_BYTES = 200 * 2**30
MAX_FILE_BYTES = 2**29
DAMAGE = (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError)
TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")


def signature(path: Path) -> str:
    """Changes whenever a file under `path` does, without reading any."""
    stats = ((name, os.stat(file)) for name, file in _files(path))  # noqa: PTH116
    return digest([(name, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in stats])


def members(
    root: Path,
    wanted: Callable[[PurePosixPath], bool],
    whole: Callable[[PurePosixPath], bool] | bool = False,
) -> Iterator[tuple[PurePosixPath, IO[bytes]]]:
    """Open each wanted file of a folder, an archive or a lone file. Nothing is unpacked to disk.

    Read each stream before asking for the next, and inside `reading(root)`. `whole` says which
    files are to be read into memory in one piece, so that huge ones are refused first.
    """

    def takes(name: PurePosixPath, size: int) -> bool:
        if not wanted(name):
            return False
        if size > MAX_FILE_BYTES and (whole(name) if callable(whole) else whole):
            limit = f"{MAX_FILE_BYTES // 2**20} MiB"
            raise InputError(f"{where(root, name)} is past the limit of {limit} for one file.")
        return True

    if is_archive(root) and root.suffix.lower() == ".zip":
        with zipfile.ZipFile(root) as zipped:
            _check_size(root, sum(entry.file_size for entry in zipped.infolist()))
            for entry in zipped.infolist():
                name = _inside(root, entry.filename)
                if not entry.is_dir() and not _is_junk(name) and takes(name, entry.file_size):
                    with zipped.open(entry) as stream:
                        yield name, stream
    elif is_archive(root):
        with tarfile.open(root) as tarred:
            total = 0
            for member in tarred:
                name, total = _inside(root, member.name), total + member.size
                _check_size(root, total)
                # Tar stores a repeated file as a hard link to its first copy.
                if (
                    (member.isfile() or member.islnk())
                    and not _is_junk(name)
                    and takes(name, member.size)
                ):
                    _inside(root, member.linkname)
                    if (content := tarred.extractfile(member)) is not None:
                        yield name, content
            # A tar file that is cut between two entries otherwise just looks shorter.
            assert tarred.fileobj is not None
            tarred.fileobj.seek(tarred.offset)
            if tarred.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise EOFError("it ends before its end marker")
    else:
        for relative, file in _files(root):
            if takes(name := PurePosixPath(relative), Path(file).stat().st_size):
                with Path(file).open("rb") as stream:
                    yield name, stream


@contextmanager
def reading(root: Path | str) -> Iterator[None]:
    """Report a damaged archive by name."""
    try:
        yield
    except DAMAGE as error:
        raise InputError(f"{root} is truncated or damaged ({error}). Fetch it again.") from error


def download(url: str, checksum: str | None = None, *, folder: str, name: str = "") -> Path:
    """Fetch a file once, into the cache."""
    import pooch

    target = cache.root() / "downloads" / folder / (name or url.rpartition("/")[2])
    if target.exists() and not _is_web_page(target):
        return target
    pooch.get_logger().setLevel("WARNING")
    remedy = f"Fetch it yourself, then pass its path as --data.root or save it as {target}."
    try:
        target.unlink(missing_ok=True)
        pooch.retrieve(url, checksum, target.name, target.parent, progressbar=True)
    except (OSError, ValueError) as error:
        cause = "its checksum is wrong" if "hash" in str(error) else type(error).__name__
        raise InputError(f"Could not download {url} ({cause}). {remedy}") from error
    if _is_web_page(target):
        target.unlink()
        raise InputError(
            f"Could not download {url} (it gave a web page, such as a sign-in). {remedy}"
        )
    return target


def _is_web_page(file: Path) -> bool:
    """No dataset that we download starts with markup."""
    with file.open("rb") as stream:
        return stream.read(1024).removeprefix(BOM_UTF8).lstrip().startswith(b"<")


def download_from_kaggle(handle: str) -> Path:
    """Fetch and unpack a public Kaggle dataset once, into the cache."""
    target = cache.root() / "downloads" / "kaggle" / handle.replace("/", "-")
    if target.exists():
        return target
    import kagglehub
    from kagglehub.exceptions import DataCorruptionError

    partial = target.with_name(target.name + PARTIAL)
    try:
        found = kagglehub.dataset_download(handle, output_dir=str(partial), force_download=True)
    except (OSError, ValueError, DataCorruptionError, *DAMAGE) as error:
        raise InputError(
            f"Could not download https://www.kaggle.com/datasets/{handle} "
            f"({type(error).__name__}). Fetch it yourself, then pass the zip as --data.root or "
            f"unpack it into {target}."
        ) from error
    # In Kaggle's and Colab's notebooks the data is mounted elsewhere, and `output_dir` is ignored.
    return partial.rename(target) if Path(found).resolve() == partial.resolve() else Path(found)


def is_archive(path: Path) -> bool:
    return path.is_file() and path.name.lower().endswith((".zip", *TAR_SUFFIXES))


def where(root: Path, name: PurePosixPath) -> str:
    """A member's name, for messages."""
    return (
        str(root / name)
        if root.is_dir()
        else f"{name} in {root}"
        if is_archive(root)
        else str(root)
    )


def _files(root: Path) -> list[tuple[str, str]]:
    """Each file's relative name and full path. Plain strings: there may be a million."""
    if not root.exists():
        raise InputError(f"{root} does not exist. Check the path.")
    if root.is_file():
        return [(root.name, str(root))]
    found = []
    for folder, subfolders, names in os.walk(root, followlinks=True):
        subfolders[:] = [name for name in subfolders if not _is_hidden(name)]
        prefix = "".join(f"{part}/" for part in Path(folder).relative_to(root).parts)
        found += [(prefix + name, f"{folder}/{name}") for name in names if not _is_hidden(name)]
    return sorted(found)


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _is_junk(name: PurePosixPath) -> bool:
    return any(map(_is_hidden, name.parts))


def _inside(archive: Path, entry: str) -> PurePosixPath:
    name = PurePosixPath(entry.replace("\\", "/"))
    if name.is_absolute() or ".." in name.parts:
        raise InputError(f"{archive} has an entry that escapes its folder: {entry!r}. Repack it.")
    return name


def _check_size(archive: Path, size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise InputError(
            f"{archive} unpacks to more than the limit of {MAX_UNPACKED_BYTES // 2**30} GiB. "
            "Unpack it yourself and pass the folder."
        )
