//! A trial is the user's job: what a rank sees is what it would see under the bare launcher.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use serde_json::json;

use crate::support::Sandbox;

const ONCE: &str = "--only --cache warm --trials 1 --no-discover";
/// What differs under every launcher. The manual must name each.
const DIFFERENCES: [&str; 7] = [
    "LAUNCHPROBE_RANK",
    "LD_AUDIT",
    "GLIBC_TUNABLES",
    "descriptor 50",
    "parent",
    "parent-death signal",
    "group leader",
];

/// The names under which the rank in `trial` differs from that in `bare`, less those in which `bare` and `again` differ.
fn differences(sandbox: &Sandbox) -> BTreeSet<String> {
    let [bare, again, trial] = ["bare", "again", "trial"].map(|dir| {
        let file = fs::read_dir(sandbox.path(dir)).unwrap().next().unwrap().unwrap().path();
        let text = fs::read_to_string(file).unwrap();
        let pairs = text.lines().filter_map(|line| line.split_once('='));
        pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect::<BTreeMap<_, _>>()
    });
    assert!(bare.len() > 50, "{bare:?}");
    let is_changed = |name: &&String| bare.get(*name) == again.get(*name) && bare.get(*name) != trial.get(*name);
    // The shell sets these two for the command that it runs.
    bare.keys()
        .chain(trial.keys())
        .filter(is_changed)
        .filter(|name| !["_", "SHLVL"].contains(&name.as_str()))
        .cloned()
        .collect()
}

fn compare_with(sandbox: &Sandbox, launcher: &str, options: &str) -> String {
    let program = sandbox.compile("cc", "surroundings.c", "surroundings", &[]);
    let (program, work) = (program.display(), sandbox.path("").display().to_string());
    // Hydra dies of SIGPIPE if it passes on the end of its input after the rank has gone, so that input never ends.
    // `timeout` resets ignored signals, as under nohup, so both sides get it.
    format!(
        "cd {work} && rm -rf bare again trial idle && mkdir bare again trial && mkfifo idle && for dir in bare again; do
            timeout 100 {launcher} -n 1 {program} $dir <>idle
        done && timeout 100 launchprobe run {options} -n 1 {ONCE} -- {program} trial"
    )
}

#[track_caller]
fn differs_only_as_documented(sandbox: &Sandbox, own: &[&str]) {
    let (found, manual) = (differences(sandbox), include_str!("../../docs/trials.md"));
    let known: BTreeSet<_> = DIFFERENCES.iter().chain(own).map(|name| name.to_string()).collect();
    assert!(found.contains("LD_AUDIT") && found.is_subset(&known), "{found:?}");
    assert!(known.iter().all(|name| manual.contains(name)), "the manual lacks one of {known:?}");
}

#[test]
fn a_rank_differs_from_the_bare_launchers_only_as_the_manual_says() {
    let sandbox = Sandbox::new();
    let open_mpi = ["OMPI_ARGV", "OMPI_COMMAND", "OMPI_MCA_rmaps_base_oversubscribe"];
    for (launcher, own) in [("mpirun.openmpi", &open_mpi[..]), ("mpiexec.mpich", &[])] {
        sandbox.shell(&compare_with(&sandbox, launcher, &format!("--launcher-path {launcher}"))).exits(0);
        differs_only_as_documented(&sandbox, own);
    }
}

#[test]
fn under_srun_a_rank_differs_only_as_the_manual_says_and_gets_a_signal_once() {
    let sandbox = Sandbox::new();
    sandbox.compile("cc", "counts_signals.c", "counts", &[]);
    let lines = compare_with(&sandbox, "srun --mpi=pmix -N 1 -w n1", "--launcher srun");
    let Some(finished) = sandbox.on_cluster("", &format!("{lines} && launchprobe run -n 1 {ONCE} -- ./counts")) else {
        return;
    };
    finished.exits(0);
    differs_only_as_documented(&sandbox, &["SLURM_OVERLAP", "SLURM_NTASKS_PER_NODE"]);
}

#[test]
fn a_signal_arrives_once_whether_it_went_to_the_group_or_to_the_agent() {
    let sandbox = Sandbox::new();
    sandbox.compile("cc", "counts_signals.c", "counts", &[]);
    for (launcher, whom) in [("openmpi", "group"), ("hydra", "group"), ("local", "group"), ("local", "parent")] {
        sandbox.launchprobe(&format!("run --launcher {launcher} -n 2 {ONCE} -- ./counts {whom}")).exits(0);
    }
}

#[test]
fn a_rank_that_signals_its_own_group_is_not_taken_to_be_ending() {
    let script = "trap : INT; kill -INT 0; sleep 4";
    Sandbox::new().launchprobe(&format!("run --launcher local -n 2 {ONCE} -- sh -c '{script}'")).exits(0);
}

#[test]
fn threads_with_small_stacks_run_traced() {
    let sandbox = Sandbox::new();
    sandbox.compile("cc", "small_stacks.c", "app", &["-pthread"]);
    sandbox.script("wrapper", "#!/bin/sh\nexec ./app\n");
    for program in ["./app", "./wrapper"] {
        let run = format!("run --launcher local -n 1 --only --cache warm --trials 2 --format json -- {program}");
        let report = sandbox.launchprobe(&run).exits(0).json();
        assert_eq!((&report["startup"]["cells"][0]["traced"], &report["launches"]["total"]), (&json!(true), &json!(3)));
    }
}

#[test]
fn python_writes_bytecode_as_in_the_job_and_a_copy_writes_its_own() {
    let sandbox = Sandbox::new();
    sandbox.write("code/module.py", "");
    sandbox.write("code/__pycache__/other.pyc", "");
    let app = "import os, module\nprint(os.path.realpath(module.__cached__), os.path.exists(module.__cached__))\n";
    sandbox.write("code/app.py", app);
    sandbox.dir("at");
    let run = "run --launcher local -n 1 --cache warm --trials 1";
    let cached = |args: &str, out: &str| {
        sandbox.launchprobe(&format!("{run} {args} --out {out} -- /usr/bin/python3 code/app.py")).exits(0);
        fs::read_to_string(sandbox.path(out).join("output/0001.log")).unwrap()
    };
    let in_copy = cached("--at at --no-in-place --no-discover", "copy");
    assert!(in_copy.starts_with(sandbox.path("at").to_str().unwrap()) && in_copy.ends_with("True\n"), "{in_copy}");
    assert_eq!(sandbox.tree("code/__pycache__").len(), 1);
    assert!(cached("--only", "in-place").ends_with("True\n"));
    assert_eq!(sandbox.tree("code/__pycache__").len(), 2);
}

#[test]
fn what_before_starts_lives_through_the_trial_and_no_longer() {
    let sandbox = Sandbox::new();
    let daemon = "(while sleep 0.05; do echo alive; touch beat; done) &";
    let needs_it = "rm -f beat; until [ -e beat ]; do sleep 0.05; done";
    let run = "run --launcher local -n 1 --only --cache warm --trials 2 --timeout 60s";
    sandbox.launchprobe(&format!("{run} --before '{daemon}' -- sh -c '{needs_it}'")).exits(0);
    assert_eq!(sandbox.processes().len(), 0);
}

#[test]
fn the_mpi_behind_a_wrapper_is_learnt_from_discovery() {
    let sandbox = Sandbox::new();
    sandbox.compile("mpicc.mpich", "picky.c", "app", &[]);
    sandbox.script("wrapper", "#!/bin/sh\nexec ./app\n");
    let report =
        sandbox.launchprobe("run -n 2 --only --cache warm --trials 1 --format json -- ./wrapper").exits(0).json();
    assert_eq!(
        (&report["software"][0]["mpi_family"], &report["software"][0]["launcher_kind"]),
        (&json!("mpich"), &json!("hydra"))
    );
}

#[test]
fn the_built_in_program_never_stands_in_for_another_mpi() {
    let sandbox = Sandbox::new();
    sandbox.shell("mkdir -p mpich/bin && ln -s $(command -v mpiexec.mpich) mpich/bin/mpiexec && ln -s mpiexec mpich/bin/mpirun").exits(0);
    let run = "run -n 2 --variant mpich='export PATH=$PWD/mpich/bin:$PATH'";
    sandbox.launchprobe(run).exits(2).warns("in variant mpich").warns("no built-in program fits");
}
