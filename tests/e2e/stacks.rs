//! `stacks`: jobs that launchprobe did not start, under real MPIs and real Slurm.

use serde_json::{Value, json};

use crate::support::{Finished, Sandbox};

/// Shell functions. `ready N` waits for N ranks of `halo`, and `until_suspect` looks until there is one.
pub const FUNCTIONS: &str = r#"
ready() { until [ "$(ls | grep -c ^ready-)" -ge $1 ]; do sleep 0.1; done; }
until_suspect() { while launchprobe stacks "$@" >seen; [ $? != 1 -a $SECONDS -lt 100 ]; do sleep 0.3; done; cat seen; }
"#;
const RECV: &str = "which is in MPI_Recv, called from exchange_halo (halo.c:17)";
const MPIRUN: &str = "mpirun.openmpi --oversubscribe --bind-to none";

pub fn with_halo(compiler: &str, flags: &[&str]) -> (Sandbox, String) {
    let sandbox = Sandbox::new();
    sandbox.compile(compiler, "halo.c", "halo", &[&["-O2", "-fomit-frame-pointer", "-pthread"], flags].concat());
    let calm = sandbox.calm_waiting();
    (sandbox, calm)
}

/// Starts `job`, runs `lines` with its id in `$job`, and ends it.
fn beside(sandbox: &Sandbox, job: &str, lines: &str) -> Finished {
    sandbox.shell(&format!("{FUNCTIONS}timeout 200 {job} >log 2>&1 & job=$!\n{lines}\nkill $job; wait"))
}

fn suspects(sandbox: &Sandbox, job: &str) -> Finished {
    beside(sandbox, job, "until_suspect --pid $job --format json")
}

fn snapshot(finished: &Finished) -> Value {
    finished.json()["snapshots"][0].clone()
}

#[test]
fn a_skipped_collective_is_named_under_open_mpi_and_hydra() {
    for (compiler, launcher) in [("mpicc.openmpi", MPIRUN), ("mpicc.mpich", "mpiexec.mpich")] {
        let (sandbox, calm) = with_halo(compiler, &["-g"]);
        let seen = suspects(&sandbox, &format!("{launcher} -n 3 {calm} ./halo skip"));
        let snapshot = snapshot(&seen);
        seen.prints("2 ranks wait in MPI_Allreduce for rank 1 on").prints(RECV);
        let [most, culprit] = [0, 1].map(|at| &snapshot["groups"][at]);
        assert_eq!((&snapshot["suspects"], &most["ranks"]), (&json!([1]), &json!([0, 2])));
        assert_eq!((&culprit["moving"], &culprit["call"]), (&json!(false), &json!("MPI_Recv")));
        assert!(culprit["frames"].as_array().unwrap().iter().any(|frame| frame["line"] == 17), "{culprit:#}");
    }
}

#[test]
fn a_thread_behind_a_wrapper_in_a_container_is_found() {
    let (sandbox, calm) = with_halo("mpicc.openmpi", &["-g"]);
    // Only the container has the program under this name.
    let container = "bwrap --dev-bind / / --tmpfs /mnt --bind halo /mnt/halo";
    let job = format!(
        "{MPIRUN} --mca btl_vader_single_copy_mechanism none -n 3 sh -c '{container} {calm} /mnt/halo thread; true'"
    );
    suspects(&sandbox, &job).prints("2 ranks wait in MPI_Allreduce for rank 1 on").prints(RECV);
}

#[test]
fn fortran_is_read_too() {
    let sandbox = Sandbox::new();
    sandbox.compile("mpifort.openmpi", "halo.f90", "halo", &["-g"]);
    let job = format!("{MPIRUN} -n 3 {} ./halo", sandbox.calm_waiting());
    let seen = beside(
        &sandbox,
        &job,
        "until grep -qs MPI_Recv seen || [ $SECONDS -gt 100 ]; do until_suspect --pid $job; done",
    );
    seen.prints("wait in MPI_Barrier for rank 1").prints("in MPI_Recv, called from exchange_halo (halo.f90:14)");
}

#[test]
fn a_stripped_program_that_waits_for_its_child_gives_the_childs_path() {
    let (sandbox, calm) = with_halo("mpicc.openmpi", &["-s"]);
    sandbox.shell("mkfifo pipe").exits(0);
    let job = format!("{MPIRUN} -n 2 {calm} ./halo child 'cat pipe'");
    let seen = beside(&sandbox, &job, "ready 2; sleep 1; until_suspect --pid $job");
    seen.prints("1 rank waits in MPI_Allreduce for rank 1")
        .prints("waiting for its child process cat, blocked in open of");
}

/// Rank 1 opens a FIFO while it imports `mesh`.
pub fn with_blocked_import(sandbox: &Sandbox) {
    sandbox.shell("mkfifo pipe").exits(0);
    sandbox.write("mesh.py", "import os\nif os.environ.get('OMPI_COMM_WORLD_RANK', '1') == '1':\n    open('pipe')\n");
    sandbox.write("app.py", "from mpi4py import MPI\nimport mesh\nMPI.COMM_WORLD.Barrier()\n");
}

#[test]
fn a_python_rank_blocked_in_an_import_gives_the_path_the_line_and_the_module() {
    let sandbox = Sandbox::new();
    with_blocked_import(&sandbox);
    let job = format!("{MPIRUN} -n 3 {} /usr/bin/python3 app.py", sandbox.calm_waiting());
    let lines = "until grep -qs 'wait in MPI_Barrier' seen || [ $SECONDS -gt 100 ]; do until_suspect --pid $job --format json >last; done; cat last";
    let seen = beside(&sandbox, &job, lines);
    let groups = snapshot(&seen)["groups"].clone();
    assert_eq!(groups[1]["blocked_on"], json!(sandbox.path("pipe")), "{seen}");
    assert_eq!((&groups[0]["caller"]["line"], &groups[0]["call"]), (&json!(3), &json!("MPI_Barrier")));
    seen.prints("in <module> (mesh.py:3) while importing mesh");
}

#[test]
#[ignore = "slow: installs seven Pythons from conda-forge"]
fn every_python_from_3_8_is_read() {
    for minor in 8..=14 {
        let sandbox = Sandbox::new();
        with_blocked_import(&sandbox);
        let mut install = std::process::Command::new("micromamba");
        install
            .args(["create", "-qy", "-c", "conda-forge", &format!("python=3.{minor}"), "-p"])
            .arg(sandbox.path("py"));
        Sandbox::finish(install).exits(0);
        suspects(&sandbox, "py/bin/python -c 'import mesh'").prints("in <module> (mesh.py:3) while importing mesh");
    }
}

#[test]
fn a_stopped_rank_is_named_and_stays_stopped() {
    let (sandbox, calm) = with_halo("mpicc.openmpi", &["-g"]);
    let lines = "ready 3; sleep 0.2; kill -STOP $(cat ready-2); until_suspect --pid $job; grep State /proc/$(cat ready-2)/status
                 kill -CONT $(cat ready-2); touch stop; wait $job; echo ended with $?";
    let seen = beside(&sandbox, &format!("{MPIRUN} -n 3 {calm} ./halo busy"), lines);
    seen.prints("ank 2 on").prints("is stopped").prints("State: T (stopped)").prints("ended with 0");
}

#[test]
fn a_healthy_silent_job_has_no_suspect_and_ends_well() {
    for mode in ["busy", "chatty", "serial"] {
        let (sandbox, calm) = with_halo("mpicc.openmpi", &["-g"]);
        let lines = "ready 3; for look in 1 2 3; do launchprobe stacks --pid $job; echo exit $?; done; touch stop; wait $job; echo ended with $?";
        let seen = beside(&sandbox, &format!("{MPIRUN} -n 3 {calm} ./halo {mode}"), lines).prints("ended with 0");
        assert_eq!(seen.stdout.matches("exit 0").count(), 3, "{mode}: {seen}");
    }
}

#[test]
fn no_system_call_is_cut_short_even_by_a_look_that_is_killed() {
    let sandbox = Sandbox::new();
    sandbox.compile("cc", "undisturbed.c", "undisturbed", &["-pthread"]);
    let lines = "sleep 0.5; launchprobe stacks --pid $job
        for wait in 2 3 4 5 6 7 8 9; do timeout -s KILL 0.0$wait launchprobe stacks --pid $job; done >/dev/null
        touch stop; wait $job; echo ended with $?; cat log";
    beside(&sandbox, "./undisturbed", lines).prints("main (undisturbed)").prints("ended with 0");
}

#[test]
fn where_ptrace_is_denied_the_state_and_the_reason_are_given() {
    let sandbox = Sandbox::new();
    sandbox.compile("cc", "no_ptrace.c", "no_ptrace", &[]);
    let seen = beside(
        &sandbox,
        "sh -c 'exec 7>held; touch ready-0; while :; do :; done'",
        "ready 1; ./no_ptrace launchprobe stacks --pid $job",
    );
    seen.prints("running with no stack, as ptrace is not permitted").prints("work/held");
}

#[test]
fn bad_usage_and_others_processes_are_refused() {
    let sandbox = Sandbox::new();
    sandbox.launchprobe("stacks").exits(2).warns("not inside a job");
    sandbox.launchprobe("stacks --pid 2147483647").exits(2).warns("there is no process");
    sandbox.launchprobe("stacks --job 7").exits(2).warns("neither squeue nor flux jobs");
    if nix::unistd::geteuid().is_root() {
        sandbox.launchprobe(&format!("stacks --pid {}", std::process::id())).exits(2).warns("another user's");
    }
}

/// Looks from outside the job, as from a login node.
const FROM_LOGIN: &str = "id=$SLURM_JOB_ID; for name in ${!SLURM_*}; do unset $name; done; until_suspect --job $id";

fn on_cluster(fault: &str, arguments: &str, lines: &str) -> Option<Finished> {
    let (sandbox, calm) = with_halo("mpicc.openmpi", &["-g"]);
    let job =
        format!("CULPRIT=5 timeout 200 srun --no-kill --mpi=pmix -n 8 --ntasks-per-node 2 {calm} ./halo {arguments}");
    sandbox.on_cluster(fault, &format!("{FUNCTIONS}cd $WORK; {job} >log 2>&1 &\nready 8; {lines}"))
}

#[test]
fn on_the_cluster_a_job_is_found_by_its_id() {
    let Some(seen) = on_cluster("", "skip", &format!("{FROM_LOGIN} --out run; launchprobe report run --format csv"))
    else {
        return;
    };
    seen.prints(&format!("7 ranks wait in MPI_Allreduce for rank 5 on n3, {RECV}."))
        .prints(",5,n3,true,false,MPI_Recv,");
}

#[test]
fn on_the_cluster_a_frozen_mount_is_named_with_its_filesystem() {
    let Some(seen) = on_cluster("freeze n3 shared", "open /mnt/shared/input", "until_suspect") else { return };
    seen.prints("for rank 5 on n3, which is blocked in open of /mnt/shared/input (moosefs) in solve (halo.c:30)");
}

#[test]
fn on_the_cluster_a_dead_node_is_named() {
    let fault = "(until [ -e $WORK/crash ]; do sleep 0.1; done; crash n3; touch $WORK/crashed) &";
    let lines = "touch crash; until [ -e crashed ]; do sleep 0.1; done; until_suspect";
    let Some(seen) = on_cluster(fault, "sleep", lines) else { return };
    seen.prints("6 ranks wait in MPI_Allreduce for ranks 4-5, which could not be found. Node n3 did not answer.");
}

#[test]
fn a_hung_trial_of_run_has_the_same_python_frames() {
    let sandbox = Sandbox::new();
    with_blocked_import(&sandbox);
    let run = "run --launcher local -n 1 --only --cache warm --no-discover --trials 1 --timeout 8s";
    let run = sandbox.launchprobe(&format!("{run} -- /usr/bin/python3 -c 'import mesh'")).exits(1);
    run.prints("work/pipe (").prints("importing mesh").prints("<module> (mesh.py:3)");
}
