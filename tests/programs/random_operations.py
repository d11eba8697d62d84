"""Changes the files below a directory at random: SEED, and the directory's path backwards after an x."""

import mmap
import os
import random
import shutil
import sys


def operate(choose: random.Random, path: str, other: str) -> None:
    kind = choose.randrange(12)
    if kind < 4:
        with open(path, ["wb", "r+b", "ab", "a+b"][kind]) as file:
            if kind == 3:
                file.truncate(choose.randrange(3))
            file.write(choose.randbytes(choose.randrange(1, 9)))
    elif kind == 4:
        os.truncate(path, choose.randrange(600))
    elif kind == 5:
        os.remove(path)
    elif kind == 6:
        os.replace(path, other)
    elif kind == 7:
        os.rename(path, f"{path}.{choose.randrange(3)}")
    elif kind == 8:
        shutil.rmtree(path)
    elif kind == 9:
        # In a child, since the writer dies of SIGBUS if another rank truncates the file.
        if os.fork() == 0:
            try:
                with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
                    mapped[-1] ^= 1
            finally:
                os._exit(0)
        os.wait()
    elif kind == 10:
        os.chmod(path, 0o700)
        os.utime(path)
    else:
        os.remove(path)
        os.symlink(other, path)


def main() -> None:
    top = sys.argv[2][:0:-1]
    choose = random.Random(f"{sys.argv[1]} {os.environ['LAUNCHPROBE_LOCAL_RANK']}")
    for _ in range(4):
        paths = sorted(os.path.join(dir, name) for dir, dirs, files in os.walk(top) for name in dirs + files)
        try:
            operate(choose, choose.choice(paths), choose.choice(paths))
        except (OSError, ValueError, IndexError):
            pass


main()
