"""A small distributed PyTorch job on processors. Its argument names a fault."""

import os
import sys
import time

FAULT = sys.argv[1] if len(sys.argv) > 1 else ""
RANK = int(os.environ.get("RANK", os.environ.get("SLURM_PROCID", 0)))
if FAULT == "import" and RANK == 1:
    import a_module_that_is_missing  # noqa: F401

import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402

if FAULT == "late" and RANK == 1:
    time.sleep(1000)
dist.init_process_group("gloo", rank=RANK, world_size=int(os.environ.get("WORLD_SIZE") or os.environ["SLURM_NTASKS"]))
if FAULT == "skip" and RANK == 1:
    time.sleep(1000)
total = torch.ones(1)
if FAULT == "ddp":
    torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
dist.all_reduce(total)
# The tracer has put back all that it wrapped.
assert "launchprobe" not in repr(dist.ProcessGroup.allreduce) and dist.distributed_c10d.rendezvous is dist.rendezvous

if FAULT == "extension":
    from torch.utils import cpp_extension

    # A stand-in for the compiler, which would take a minute. The cache and its lock are PyTorch's own.
    cpp_extension._write_ninja_file_and_build_library = lambda **options: build(options["build_directory"])
    cpp_extension._import_module_from_library = lambda *arguments: None

    def build(directory: str) -> None:
        if not os.path.exists(f"{directory}/built"):
            time.sleep(1)
            open(f"{directory}/built", "w").close()

    cpp_extension.load("kernel", [__file__], with_cuda=False)
if FAULT == "race":
    # Each rank compiles into the same place, and then finds that the other has been there.
    dist.barrier()
    os.makedirs(os.environ.get("TORCH_EXTENSIONS_DIR", os.path.expanduser("~/.cache")) + "/torch_extensions/kernel")
print("sum", int(total), flush=True)
