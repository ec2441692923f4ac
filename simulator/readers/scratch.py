"""A folder for large files that are needed for minutes, and are gone afterwards."""

import os
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

from simulator.errors import InputError
from simulator.readers.files import PathLike, reason
from simulator.units import GIB

_SPARED_BYTES = GIB // 2  # so that other programs never meet a full disk
_IN_RAM = ("tmpfs", "ramfs")
_ENDING_SIGNALS = ("SIGTERM", "SIGHUP", "SIGBREAK")  # A system has only some of them.


def room_in(folder: Path) -> int:
    return max(shutil.disk_usage(folder).free - _SPARED_BYTES, 0)


def free_ram_bytes() -> int:
    return int(psutil.virtual_memory().available)


def scratch_parent(given: PathLike | None, needed: float, wanted: float) -> Path:
    """Choose the first usual folder on a disk that has the room wanted, or else the roomiest."""
    if given:
        folders = [Path(given).expanduser().absolute()]
        if not _is_writable(folders[0]):
            raise InputError(f"{given} is not a folder that can be written to")
    else:
        usual = (Path(tempfile.gettempdir()), Path("/var/tmp"), Path.home(), Path.cwd())
        folders = [folder for folder in usual if _is_writable(folder) and not _is_in_ram(folder)]
    if not folders:
        raise InputError("found no folder on a disk for the stand-ins; name one with --scratch")
    best = max(folders, key=lambda folder: min(room_in(folder), wanted))
    if room_in(best) < needed:
        raise InputError(
            f"the stand-ins need {(needed + _SPARED_BYTES) / GIB:.1f} GiB free, and {best} has "
            f"{shutil.disk_usage(best).free / GIB:.1f}; make room, name another folder with "
            "--scratch, or lower --disk-gib"
        )
    return best


def _is_writable(folder: Path) -> bool:
    return folder.is_dir() and os.access(folder, os.W_OK)


def _is_in_ram(folder: Path) -> bool:
    kinds = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    real = folder.resolve()
    return next((kinds[path] for path in (real, *real.parents) if path in kinds), "") in _IN_RAM


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """It is deleted on any error, and on the signals that would end Python without unwinding."""
    with ExitStack() as undo:
        if threading.current_thread() is threading.main_thread():
            for one in signal.valid_signals():
                is_ending = getattr(one, "name", "") in _ENDING_SIGNALS
                if is_ending and signal.getsignal(one) == signal.SIG_DFL:
                    signal.signal(one, lambda number, _: sys.exit(128 + number))
                    undo.callback(signal.signal, one, signal.SIG_DFL)
        try:
            folder = tempfile.TemporaryDirectory(prefix="moesim-stand-ins-", dir=parent)
        except OSError as error:
            raise InputError(f"cannot write to {parent}: {reason(error)}") from None
        yield Path(undo.enter_context(folder))
