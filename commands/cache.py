"""`vestige cache`."""

from argparse import ArgumentParser
from collections import Counter
from pathlib import Path

from ..core.errors import InputError
from ..store import cache
from ..store.run import Run
from .main import VERBS


def run(args: list[str]) -> int:
    parser = ArgumentParser("vestige cache", description=VERBS["cache"] + ".")
    parser.add_argument("action", nargs="?", choices=["list", "remove"], default="list")
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--all", action="store_true", help="Every entry.")
    which.add_argument("--run", type=Path, help="Every entry that derives from this run's data.")
    options = parser.parse_args(args)
    if options.action == "remove" and not (options.all or options.run):
        raise InputError("Say what to remove: --all, or --run FOLDER.")

    if options.run:
        manifest = Run.open(options.run).manifest
        entries = cache.entries_of([manifest.data.records], manifest.data_paths)
    else:
        entries = cache.entries()
    counts, sizes = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    origins = {entry.data: ", ".join(entry.sources) for entry in entries if entry.sources}
    for entry in entries:
        group = (
            origins.get(entry.data, f"data {entry.data[:12] or 'unknown'}"),
            entry.path.parent.name,
        )
        counts[group] += 1
        sizes[group] += sum(file.stat().st_size for file in entry.path.rglob("*"))
    for group in sorted(counts):
        print(f"{counts[group]:6} {group[1]:11}{sizes[group] / 2**20:9.1f} MiB  {group[0]}")
    if options.action == "remove":
        for entry in entries:
            cache.remove(entry.path)
    verb = "Removed" if options.action == "remove" else "Found"
    print(f"{verb} {len(entries)} entries, {sizes.total() / 2**20:.1f} MiB, in {cache.root()}.")
    if (cache.root() / "downloads").exists():
        print(f"Public datasets in {cache.root() / 'downloads'} are left for you to delete.")
    return 0
