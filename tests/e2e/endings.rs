//! Runs that hang, are interrupted or are killed: what they report, and that they leave nothing.

use std::fs::File;
use std::process::{Child, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use crate::support::{Finished, Sandbox, eventually};

/// Passes its first three launches, and then stays, with a child that has left its session.
const STALLS: &str = "#!/bin/sh\necho >>launches\n[ \"$(wc -l <launches)\" -le 3 ] && exit\n\
                      setsid sleep 600 &\ntouch stalled\nexec sleep 600\n";
/// Longer than any test waits.
const NO_DEADLINE: &str = "--timeout 300s";

/// Starts a run, and waits until it is in its third trial.
fn start_stalling_run(sandbox: &Sandbox, options: &str) -> (Child, Pid) {
    sandbox.script("app", STALLS);
    sandbox.dir("a");
    let args = format!("run --at a=a -n 1 --launcher openmpi --out run --yes {options} -- ./app");
    let driver = sandbox.launchprobe_command(&args).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    eventually("the program stalls", || sandbox.path("stalled").exists());
    let pid = Pid::from_raw(driver.id().cast_signed());
    (driver, pid)
}

fn trials(sandbox: &Sandbox) -> u64 {
    let report = sandbox.launchprobe("report run --format json").exits(0).json();
    report["cells"].as_array().unwrap().iter().map(|cell| cell["outcomes"]["pass"].as_u64().unwrap_or(0)).sum()
}

#[test]
fn a_hang_is_hung_with_each_ranks_phase_and_leaves_nothing() {
    let sandbox = Sandbox::new();
    sandbox.compile("mpicc.openmpi", "picky.c", "picky", &[]);
    let at = sandbox.dir("a");
    // With a /dev/shm of its own, since other tests use the machine's.
    let run = sandbox.shell(&format!(
        "bwrap --dev-bind / / --tmpfs /dev/shm sh -c 'launchprobe run --at a=a --no-in-place -n 2 --trials 1 --timeout 8s \
         --cache warm --out run -- ./picky hang under={}; echo exit $?; echo shm: $(ls -A /dev/shm).'",
        at.display()
    ));
    run.prints("exit 1").prints("shm: .").prints("Hangs in").prints("in workload");
    let report = sandbox.launchprobe("report run --format json").json();
    assert_eq!(report["cells"][0]["outcomes"], json!({"hung": 1}));
    let groups = report["failed_trials"][0]["seen"]["groups"].as_array().unwrap();
    assert!(groups.iter().all(|group| group["fate"] == "stuck" && group["phase"] == "workload"), "{groups:?}");
    assert_eq!(groups.iter().map(|group| group["count"].as_u64().unwrap()).sum::<u64>(), 2);
    assert!(sandbox.processes().is_empty(), "{:?}", sandbox.processes());
    assert!(sandbox.tree("a").is_empty());
}

#[test]
fn ctrl_c_gives_the_report_so_far_and_cleans_up_and_the_run_can_be_resumed() {
    let sandbox = Sandbox::new();
    let (driver, pid) = start_stalling_run(&sandbox, &format!("{NO_DEADLINE} --trials 2"));
    kill(pid, Signal::SIGINT).unwrap();
    let run = Finished::from(driver.wait_with_output().unwrap());
    run.exits(130).prints("No failure in 2 trials").prints("interrupted").prints("launchprobe run --resume run");
    assert!(sandbox.processes().is_empty(), "{:?}", sandbox.processes());
    assert!(sandbox.tree("a").is_empty());

    sandbox.write("launches", "");
    sandbox.launchprobe("run --resume run --yes").exits(0).prints("No failure in 4 trials");
}

fn child_of(sandbox: &Sandbox, parent: Pid) -> Pid {
    Pid::from_raw(sandbox.processes().into_iter().find(|process| process.ppid == parent.as_raw()).unwrap().pid)
}

/// Neither gets to end the other, or the ranks.
fn kill_both(mut driver: Child, pid: Pid, launcher: Pid) {
    kill(pid, Signal::SIGSTOP).unwrap();
    kill(launcher, Signal::SIGKILL).unwrap();
    driver.kill().unwrap();
    driver.wait().unwrap();
}

#[test]
fn after_sigkill_of_the_driver_the_ranks_end_and_the_finished_trials_are_there() {
    let sandbox = Sandbox::new();
    let (mut driver, pid) = start_stalling_run(&sandbox, NO_DEADLINE);
    let launcher = child_of(&sandbox, pid).as_raw();
    driver.kill().unwrap();
    driver.wait().unwrap();
    eventually("the ranks have ended", || sandbox.processes().iter().all(|process| process.pid == launcher));
    assert_eq!(trials(&sandbox), 2);
    sandbox.launchprobe("report run").exits(0).prints("it was killed");
}

#[test]
fn ranks_end_when_their_launcher_dies_without_a_word() {
    let sandbox = Sandbox::new();
    let (driver, pid) = start_stalling_run(&sandbox, NO_DEADLINE);
    kill_both(driver, pid, child_of(&sandbox, pid));
    eventually("the ranks have ended", || sandbox.processes().is_empty());
}

#[test]
fn an_agent_that_cannot_tell_that_its_launcher_is_gone_holds_its_deadline() {
    let sandbox = Sandbox::new();
    let (driver, pid) = start_stalling_run(&sandbox, "--timeout 6s");
    let launcher = child_of(&sandbox, pid);
    let _another_reader = File::open(format!("/proc/{}/fd/2", child_of(&sandbox, launcher))).unwrap();
    kill_both(driver, pid, launcher);
    eventually("the ranks have ended", || sandbox.processes().is_empty());
}
