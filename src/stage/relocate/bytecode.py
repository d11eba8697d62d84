"""Gives each Python source of a pack valid bytecode. It runs under the program's own interpreter.

The argument is a directory whose file `held` lists the pack's files. For each source that lacks valid bytecode there,
this writes a file named by a number, and that file's path in the pack to `made`. Each path ends with a NUL.
"""

import importlib.util
import os
import py_compile
import shutil
import struct
import sys


def is_valid(cached: str, source: str) -> bool:
    try:
        with open(cached, "rb") as file:
            magic, flags, modified, size = struct.unpack("<4sIII", file.read(16))
        now = os.stat(source)
    except (OSError, struct.error):
        return False
    # Bytecode with flags is checked by a hash, or not at all.
    is_current = flags != 0 or (modified, size) == (int(now.st_mtime) & 0xFFFFFFFF, now.st_size & 0xFFFFFFFF)
    return bool(magic == importlib.util.MAGIC_NUMBER and is_current)


def main(work: str) -> None:
    with open(os.path.join(work, "held"), "rb") as listing:
        held = {os.fsdecode(path) for path in listing.read().split(b"\0")}
    made = []  # type: list[bytes]
    for source in sorted(path for path in held if path.endswith(".py")):
        cached, target = importlib.util.cache_from_source(source), os.path.join(work, str(len(made)))
        try:
            if not is_valid(cached, source):
                py_compile.compile(source, cfile=target, doraise=True)
            elif cached in held:
                continue
            else:
                shutil.copyfile(cached, target)
        except (OSError, py_compile.PyCompileError):
            continue
        made.append(os.fsencode(cached) + b"\0")
    with open(os.path.join(work, "made"), "wb") as names:
        names.write(b"".join(made))


main(sys.argv[1])
