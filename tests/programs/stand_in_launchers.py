#!/usr/bin/python3
"""Stand-ins for Flux (called as `flux`) and for PALS (called as `mpiexec`), which imitate the behaviour that their
sources and manuals describe. A node is a host name in a namespace of its own. Each call is noted in $HOME/calls."""

import argparse
import os
import re
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import IO, Dict, List

HOME = Path(os.environ["HOME"])
ON_NODE = ["unshare", "-U", "--map-current-user", "--keep-caps", "-u", "sh", "-c",
           'hostname "$0" && exec setpriv --inh-caps=-all --ambient-caps=-all "$@"']
Rank = subprocess.Popen[bytes]


def start(host: str, command: List[str], variables: Dict[str, object]) -> Rank:
    env = {**os.environ, **{name: str(value) for name, value in variables.items()}}
    return subprocess.Popen([*ON_NODE, host, *command], env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)


def relay(lines: IO[bytes], label: str, to: List[bytes]) -> None:
    to.extend(label.encode() + line for line in lines)


def follow(ranks: List[Rank], labels: List[str], batch: float, on_failure: str, cancelled: Path) -> int:
    """Relays output every `batch` seconds. A failure ends the others ("abort"), loses the batch too ("die"), or not."""
    held: List[bytes] = []
    readers = [threading.Thread(target=relay, args=(rank.stdout, label, held)) for rank, label in zip(ranks, labels)]
    signal.signal(signal.SIGTERM, lambda *_: cancelled.touch())
    for reader in readers:
        reader.start()
    is_ending = False
    while any(reader.is_alive() for reader in readers) or held:
        time.sleep(batch)
        has_failed = any(rank.poll() for rank in ranks)
        if has_failed and on_failure == "die":
            for rank in ranks:
                rank.kill()
            os._exit(1)
        if not is_ending and (cancelled.exists() or has_failed and on_failure == "abort"):
            is_ending = True
            for rank in ranks:
                rank.terminate()
        while held:
            os.write(2, held.pop(0))
    return max(abs(rank.wait()) for rank in ranks)


def flux_run(words: List[str]) -> int:
    parser = argparse.ArgumentParser()
    for name in ["--nodes", "--ntasks", "--tasks-per-node", "--gpus-per-node", "-g", "-c"]:
        parser.add_argument(name, type=int)
    for name in ["--verbose", "--exclusive"]:
        parser.add_argument(name, action="store_true")
    parser.add_argument("--requires")
    parser.add_argument("-o", action="append")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    asked = parser.parse_args(words)
    if (asked.tasks_per_node or asked.gpus_per_node) and (asked.ntasks or asked.g or asked.c):
        sys.exit("flux-run: ERROR: Per-resource options can't be used with per-task options. (See --help for details)")
    job = f"f{os.getpid()}"
    if asked.verbose:
        print("jobid:", job, file=sys.stderr, flush=True)
    cancelled = HOME / f"cancelled-{job}"
    if os.environ.get("STAND_IN_BUSY") and os.environ.get("SPINDLE_FLUXOPT") != "disable":
        # A job that waits refuses signals, and outlives its client.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        (HOME / f"queued-{job}").touch()
        while not cancelled.exists():
            time.sleep(0.05)
        (HOME / f"queued-{job}").unlink()
        return 1
    numbers = [int(number) for number in re.findall("[0-9]+", asked.requires)]
    hosts = [f"n{number}" for number in (range(numbers[0], numbers[1] + 1) if "-" in asked.requires else numbers)]
    size = asked.ntasks or asked.nodes * asked.tasks_per_node
    variables: Dict[str, object] = {"FLUX_JOB_SIZE": size, "FLUX_JOB_ID": job}
    variables["CUDA_VISIBLE_DEVICES"] = "0,1" if asked.exclusive or not asked.ntasks else "-1"
    if os.environ.get("STAND_IN_SPINDLE") and os.environ.get("SPINDLE_FLUXOPT") != "disable":
        variables["LDCS_LOCATION"] = "/tmp/spindle"
    ranks: List[Rank] = []
    for index, host in enumerate(hosts):
        for local in range(size // len(hosts) + (index < size % len(hosts))):
            own = {"FLUX_TASK_RANK": len(ranks), "FLUX_TASK_LOCAL_ID": local}
            ranks.append(start(host, asked.command, {**variables, **own}))
    return follow(ranks, [""] * size, 0.5, "die" if "exit-on-error" in asked.o else "go on", cancelled)


def flux(words: List[str]) -> int:
    if words[0] == "run":
        return flux_run(words[1:])
    if words[0] == "cancel":
        (HOME / f"cancelled-{words[1]}").touch()
        return 0
    owner = os.environ.get("STAND_IN_OWNER", os.getuid())
    answers = {"hostlist": "n[1-3]", "jobid": "f1", "size": 3, "security.owner": owner, "timeleft": 2**32 - 1}
    print(answers.get(words[-1], ""))
    return int(words[-1] not in answers)


def pals(words: List[str]) -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("--version", action="version", version="mpiexec version 1.8.0 revision stand-in")
    for name in ["-n", "--ppn"]:
        parser.add_argument(name, type=int)
    for name in ["--hosts", "--cpu-bind"]:
        parser.add_argument(name)
    for name in ["--no-transfer", "--line-buffer", "--no-abort-on-failure", "--no-vni", "-l"]:
        parser.add_argument(name, action="store_true")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    asked = parser.parse_args(words)
    if not asked.no_vni and (HOME / "short-of-vnis").exists():
        (HOME / "short-of-vnis").unlink()
        sys.exit("start failed on n2: No VNIs available in internal allocator")
    hosts = [asked.hosts.split(",")[rank // asked.ppn] for rank in range(asked.n)]
    ranks = [
        start(host, asked.command,
              {"PALS_RANKID": rank, "PALS_LOCAL_RANKID": rank % asked.ppn, "PALS_LOCAL_SIZE": hosts.count(host)})
        for rank, host in enumerate(hosts)
    ]
    labels = [f"{host}.cm.example.org {rank}: " if asked.l else "" for rank, host in enumerate(hosts)]
    return follow(ranks, labels, 0.01, "go on" if asked.no_abort_on_failure else "abort", HOME / f"end-{os.getpid()}")


with open(HOME / "calls", "a") as calls:
    print(*(word[:40] for word in sys.argv[1:]), file=calls)
sys.exit((flux if sys.argv[0].endswith("flux") else pals)(sys.argv[1:]))
