//! Real PyTorch with Gloo, on processors. `env/pytorch` provides it.

use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;

use crate::support::{Finished, Sandbox, skip};

const ONCE: &str = "--max-launches 1 --cache warm --out run";

static INSTALL: LazyLock<Finished> =
    LazyLock::new(|| Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/env/pytorch")).output().unwrap().into());

/// `None`, after a skip, without PyTorch.
fn sandbox() -> Option<Sandbox> {
    if INSTALL.code != Some(0) {
        skip(&INSTALL.stderr);
        return None;
    }
    let sandbox = Sandbox::new();
    sandbox.write("train.py", include_str!("../programs/train.py"));
    Some(sandbox)
}

fn with_torch(lines: &str) -> String {
    let prefix = INSTALL.stdout.trim();
    format!(
        "export PATH={prefix}/bin:$PATH GLOO_SOCKET_IFNAME=${{SLURM_JOB_ID:+eth0}}; : ${{GLOO_SOCKET_IFNAME:=lo}}; {lines}"
    )
}

fn run(sandbox: &Sandbox, args: &str) -> Finished {
    sandbox.shell(&with_torch(&format!("rm -rf run; launchprobe run --launcher torchrun -n 2 {args}")))
}

fn stored(sandbox: &Sandbox) -> Value {
    sandbox.launchprobe("report run --format json").json()
}

#[track_caller]
fn no_worker_is_left(sandbox: &Sandbox) {
    let line =
        "for p in /proc/[0-9]*; do [ $p/cwd -ef . ] && grep -qa 'train[.]py' $p/cmdline && echo $p; done 2>/dev/null";
    assert_eq!(sandbox.shell(line).stdout, "");
}

#[test]
fn workers_are_ranks_with_phases_and_nothing_is_said_of_mpi() {
    let Some(sandbox) = sandbox() else { return };
    let done = run(&sandbox, &format!("{ONCE} -- python3 train.py ddp")).exits(0).warns("torchrun");
    let report = stored(&sandbox);
    for phase in ["loading", "imports", "init", "first-collective", "workload"] {
        assert!(report["cells"][0]["phases"][phase].as_f64() > Some(0.0), "{phase}: {:#}", report["cells"]);
    }
    assert_eq!(report["startup"]["cells"][0]["ranks"].as_array().unwrap().len(), 2);
    let later = sandbox.shell("launchprobe report run --details; launchprobe report run --format html");
    let later = later.prints("rendezvous");
    assert!(![&done.stdout, &done.stderr, &later.stdout].iter().any(|text| text.contains("MPI")), "{done}{later}");
}

#[test]
fn a_late_worker_is_named_with_the_phase_in_which_the_others_wait() {
    let Some(sandbox) = sandbox() else { return };
    // The deadline must outlast `import torch` on a busy machine.
    let hung = run(&sandbox, &format!("{ONCE} --timeout 45s -- python3 train.py late")).exits(1);
    hung.prints("Rank 1 on").prints("never came to the rendezvous");
    no_worker_is_left(&sandbox);
}

#[test]
fn a_failed_import_and_a_wrong_interface_are_explained() {
    let Some(sandbox) = sandbox() else { return };
    run(&sandbox, &format!("{ONCE} -- python3 train.py import")).exits(1).prints("missing-module").prints("rank 1 on");
    no_worker_is_left(&sandbox);
    let wrong = run(&sandbox, &format!("{ONCE} --only --try GLOO_SOCKET_IFNAME=none0 -- python3 train.py"));
    wrong.exits(1).prints("wrong-interface").prints("in the rendezvous");
}

#[test]
fn on_the_cluster_torchrun_runs_under_srun_whatever_port_is_in_use() {
    let Some(sandbox) = sandbox() else { return };
    let lines = "srun --overlap -N1 -n1 -w n1 python3 -m http.server 29400 &>/dev/null &
        launchprobe run --launcher torchrun -n 3 --ranks-per-node 2 --max-launches 1 --cache warm --out $WORK/run -- python3 $WORK/train.py";
    let Some(done) = sandbox.on_cluster("", &with_torch(lines)) else { return };
    done.exits(0).warns("under srun");
    let ranks = stored(&sandbox)["startup"]["cells"][0]["ranks"].clone();
    assert_eq!(ranks.as_array().unwrap().iter().map(|rank| &rank["node"]).collect::<Vec<_>>(), ["n1", "n1", "n2"]);
}

#[test]
#[ignore = "slow: many launches of PyTorch"]
fn on_the_cluster_srun_python_shows_each_fault() {
    let Some(sandbox) = sandbox() else { return };
    sandbox.script("ranked", "#!/bin/sh\nRANK=$SLURM_PROCID WORLD_SIZE=$SLURM_NTASKS exec \"$@\"\n");
    let lines = "export MASTER_ADDR=n1 MASTER_PORT=29500; cp $WORK/train.py .
        run() { name=$1; shift; launchprobe run -N 2 --ranks-per-node 1 --max-launches 1 --cache warm \"$@\" >$WORK/$name; }
        run plain -- python3 train.py
        run skip --timeout 30s -- $WORK/ranked python3 train.py skip
        run import -- python3 train.py import
        run race -- python3 train.py race
        TORCH_EXTENSIONS_DIR=$PWD/cache run shared --details -- python3 train.py extension
        run interface --only --try GLOO_SOCKET_IFNAME=lo -- python3 train.py
        srun --overlap -N1 -n1 -w n1 python3 -m http.server 29500 &>/dev/null &
        until (: </dev/tcp/n1/29500) 2>/dev/null; do sleep 0.1; done
        run port -- python3 train.py";
    let Some(_) = sandbox.on_cluster("", &with_torch(lines)) else { return };
    for (name, words) in [
        ("plain", "No failure"),
        ("skip", "Rank 1 on n2 never came to the first collective"),
        ("import", "missing-module"),
        ("race", "cache-race"),
        ("shared", "/mnt/shared/cache, is on a shared filesystem (moosefs)"),
        ("interface", "in the rendezvous"),
        ("port", "(rendezvous)"),
    ] {
        sandbox.shell(&format!("cat {name}")).prints(words);
    }
}

#[test]
#[ignore = "slow: many launches of PyTorch"]
fn a_cold_cache_is_timed_and_a_stale_lock_is_named_and_cured() {
    let Some(sandbox) = sandbox() else { return };
    let program = "-- python3 train.py extension";
    run(&sandbox, &format!("--at . --no-in-place --cache fresh,warm --trials 1 --out run {program}")).exits(0);
    let cells = stored(&sandbox)["cells"].clone();
    let compiling = |cell: usize| cells[cell]["phases"]["compiling"].as_f64().unwrap();
    assert!(compiling(0) >= 1.0 && cells[1]["leaks_observed"] == true && cells[1]["major_leak"] == false, "{cells:#}");
    sandbox.launchprobe("report run --details").prints("with empty caches, and");
    assert!(stored(&sandbox)["startup"]["cells"][0]["advice"].to_string().contains("Keep the compile cache"));

    sandbox.shell("touch $(echo .cache/torch_extensions/*/kernel)/lock").exits(0);
    let options = "--only --no-discover --cache warm --trials 1 --timeout 12s --out run";
    run(&sandbox, &format!("{options} {program}")).exits(1).prints("kernel/lock, which is older than this launch");
    let mut narrow = sandbox.command("unshare");
    let lines = with_torch("mount -t tmpfs tmpfs /tmp; launchprobe narrow run --for cure");
    narrow.args(["-Ucm", "--keep-caps", "bash", "-c", &lines]);
    Finished::from(narrow.output().unwrap()).prints("TORCH_EXTENSIONS_DIR=/tmp/nobody-torch_extensions_dir");
}

#[test]
#[ignore = "slow: many launches of PyTorch"]
fn watch_firstrun_and_doctor_serve_workers() {
    let Some(sandbox) = sandbox() else { return };
    let watch =
        "launchprobe watch --stall 15s --kill-on-stall -- torchrun --standalone --nproc_per_node 3 train.py skip";
    sandbox.shell(&with_torch(watch)).warns("2 ranks wait in all_reduce for rank 1");
    no_worker_is_left(&sandbox);
    let first = "launchprobe firstrun --launcher torchrun -n 2 --trials 1 --state state --details -- python3 train.py";
    sandbox.shell(&with_torch(first)).exits(0).prints("rendezvous");
    sandbox
        .shell(&with_torch("launchprobe doctor --launcher torchrun -n 2 -- python3 train.py"))
        .exits(0)
        .prints("2 ranks");
}
