//! What a report says of where the ranks of a failed trial were.

use serde_json::Value;

use crate::support::{Finished, Sandbox};

/// The first failed trial of a round on three ranks, and the report as text.
fn failed_trial(sandbox: &Sandbox, options: &str) -> (Value, Finished) {
    let report = sandbox.launchprobe(&format!("run -n 3 --trials 1 --out run --format json {options}")).exits(1).json();
    (report["failed_trials"][0].clone(), sandbox.launchprobe("report run --details").exits(0))
}

fn group_of_rank_1(trial: &Value) -> &Value {
    let groups = trial["seen"]["groups"].as_array().unwrap();
    groups.iter().find(|group| group["ranks"] == "1").unwrap_or_else(|| panic!("{trial:#}"))
}

/// Each group's ranks and fate.
fn fates(trial: &Value) -> Vec<String> {
    let fate = |group: &Value| format!("{} {}", group["ranks"].as_str().unwrap(), group["fate"].as_str().unwrap());
    trial["seen"]["groups"].as_array().unwrap().iter().map(fate).collect()
}

#[test]
fn a_crash_names_the_first_rank_and_its_operation_and_blames_no_other() {
    let sandbox = Sandbox::new();
    let wrap = format!("env LD_PRELOAD={} FAULT_CALL=Bcast FAULT_RANK=1 FAULT=abort", sandbox.faulty_mpi().display());
    let (trial, text) = failed_trial(&sandbox, &format!("--wrap '{wrap}'"));
    assert_eq!(trial["outcome"], "crashed");
    // mpirun may kill an agent before it has spoken, so the next test is the one that tells victims.
    let mut blamed = fates(&trial);
    blamed.retain(|group| !group.ends_with(" victim") && !group.ends_with(" unknown"));
    assert_eq!(blamed, ["1 failed"], "{trial:#}");
    let node = trial["seen"]["nodes"][0]["name"].as_str().unwrap();
    text.prints(&format!("First to fail: rank 1 on {node}"))
        .prints("1 rank failed in Bcast of 1,024 bytes, iteration 1");
}

#[test]
fn ranks_that_the_launcher_ends_after_a_crash_are_victims() {
    let sandbox = Sandbox::new();
    let app = "#!/bin/sh\n[ $LAUNCHPROBE_LOCAL_RANK = 1 ] || { touch up$LAUNCHPROBE_LOCAL_RANK; exec sleep 200; }\n\
               until [ -e up0 ] && [ -e up2 ]; do sleep 0.05; done; kill -ABRT $$\n";
    sandbox.script("app", app);
    // This launcher gives every agent the time to speak.
    let (trial, _) = failed_trial(&sandbox, "--launcher local --only --cache warm --no-discover --no-trace -- ./app");
    assert_eq!(trial["outcome"], "crashed");
    assert_eq!(fates(&trial), ["0,2 victim", "1 failed"], "{trial:#}");
}

#[test]
fn a_rank_that_calls_mpi_abort_is_no_victim() {
    let sandbox = Sandbox::new();
    sandbox.compile("mpicc.mpich", "stray.c", "stray", &[]);
    // Hydra now and then loses the message, and then nobody is named. It does not lose eight.
    sandbox.launchprobe("run -n 3 --only --cache warm --trials 8 --out run -- ./stray abort").exits(1);
    let read = |name: &str| std::fs::read_to_string(sandbox.path("run").join(name)).unwrap();
    let entries: Vec<Value> = read("journal.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let (named, unnamed): (Vec<_>, Vec<_>) = entries
        .iter()
        .filter_map(|entry| entry.get("trial"))
        .partition(|trial| trial["seen"]["output"].as_str().is_some_and(|file| read(file).contains("Abort")));
    assert!(!named.is_empty(), "{unnamed:#?}");
    for trial in named {
        assert_eq!(trial["seen"]["first_failure"]["rank"], 1, "{trial:#}");
        assert_eq!(group_of_rank_1(trial)["fate"], "failed", "{trial:#}");
    }
    for trial in unnamed {
        assert_eq!(trial["seen"]["first_failure"], Value::Null, "{trial:#}");
    }
}

#[test]
fn a_hang_in_a_users_program_gives_each_groups_state_and_stack() {
    let sandbox = Sandbox::new();
    sandbox.compile("mpicc", "stray.c", "stray", &[]);
    // Spinning ranks would take the cores from the sampler, which has three seconds.
    let wrap = format!("timeout 200 {}", sandbox.calm_waiting());
    let options = format!("--no-discover --no-in-place --at . --timeout 10s --base-wrap '{wrap}' -- ./stray sleep");
    let (trial, text) = failed_trial(&sandbox, &options);
    assert_eq!(trial["outcome"], "hung", "{trial:#}");
    assert_eq!(fates(&trial), ["0,2 stuck", "1 stuck"], "{trial:#}");
    let sleeper = &group_of_rank_1(&trial)["stuck"];
    assert!(sleeper["stack"][0].as_str().is_some_and(|frame| frame.contains("pause")), "{trial:#}");
    let text = text.prints("State: sleeping, kernel wait channel");
    text.prints("2 ranks in Allreduce, 1 in workload").prints("MPI_Allreduce").prints("main (stray)");
    sandbox.launchprobe("report run").prints("Rank 1 on").prints(": at main (stray).");
}

#[test]
fn a_flood_fills_neither_the_disk_nor_the_drivers_memory() {
    let sandbox = Sandbox::new();
    // Lines, then one that never ends: each more than the 40 MB that the driver may allocate.
    sandbox
        .script("flood", "#!/bin/sh\nyes $(printf %0999d 0) | head -c 45000000\nhead -c 45000000 /dev/zero\nexit 1\n");
    let run =
        "launchprobe run --launcher local -n 1 --no-discover --no-in-place --at . --trials 1 --out run -- ./flood";
    // The limit counts whole stacks, and the number of threads depends on the machine's load.
    sandbox.shell(&format!("ulimit -d 40000; RUST_MIN_STACK=262144 {run}")).exits(1).prints("Fails in the only trial");
    let kilobytes: u64 = sandbox.shell("du -sk run | cut -f1").stdout.trim().parse().unwrap();
    assert!(kilobytes < 2000, "{kilobytes} KB");
}
