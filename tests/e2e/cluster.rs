//! Runs on the test cluster: real Slurm, four nodes and a network filesystem.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::{Finished, Sandbox, skip};

#[test]
fn the_cluster_serves_a_closed_checkout_and_leaves_nothing() {
    let sandbox = Sandbox::new();
    // Under /tmp, which each node replaces with its own.
    let closed = tempfile::tempdir_in("/tmp").unwrap();
    let checkout = closed.path().join("checkout");
    fs::create_dir_all(checkout.join("env")).unwrap();
    for name in ["env/cluster", "env/cluster-init"] {
        fs::copy(Path::new(env!("CARGO_MANIFEST_DIR")).join(name), checkout.join(name)).unwrap();
    }
    let job = r#"#!/bin/bash
        echo "$(id -un) in $PWD"; echo seen >file
        srun bash -c 'touch /tmp/$HOSTNAME; cd /tmp; echo n? $(cat /mnt/dvs_ro/file) $(ls "$0")' "${0%/*}/env" | sort
        touch /mnt/dvs_ro/other; readlink /proc/self/ns/pid; findmnt -no FSROOT /tmp | tail -1; exit 7"#;
    let job = sandbox.script("job", job);
    fs::hard_link(&job, checkout.join("job")).or_else(|_| fs::copy(&job, checkout.join("job")).map(drop)).unwrap();
    for dir in [closed.path(), &checkout] {
        fs::set_permissions(dir, fs::Permissions::from_mode(0o700)).unwrap();
    }
    let settings = || ["/etc/passwd", "/etc/hosts", "/proc/sys/kernel/hostname"].map(|file| fs::read(file).unwrap());
    let before = settings();

    let mut command = sandbox.command_as_caller("bash");
    command.current_dir(&checkout).args(["env/cluster", "./job"]);
    let finished = Sandbox::finish(command);
    if finished.code == Some(125) {
        return skip(&finished.stderr);
    }
    let nodes = ["n1", "n2", "n3", "n4"].map(|node| format!("{node} seen cluster cluster-init"));
    let finished = finished.exits(7).prints("nobody in /mnt/shared").prints(&nodes.join(" ")).warns("Read-only");

    assert_eq!(settings(), before);
    let mut lines = finished.stdout.lines().rev();
    let (tmp, namespace) = (Path::new(lines.next().unwrap()), Path::new(lines.next().unwrap()));
    assert!(!Path::new("/var/tmp").join(tmp.parent().unwrap().file_name().unwrap()).exists(), "{tmp:?} is left");
    // A namespace's number can be reused, but not by daemons of the same cluster.
    let state = tmp.parent().unwrap().file_name().unwrap().to_string_lossy();
    for process in fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path()) {
        let inside = fs::read_link(process.join("ns/pid")).is_ok_and(|link| link == namespace);
        let mounts = fs::read_to_string(process.join("mountinfo")).unwrap_or_default();
        assert!(!(inside && mounts.contains(&*state)), "{process:?} is left");
    }
}

const THREE_LOCATIONS: &str = "--at shared=/mnt/shared --at dvs=/mnt/shared,via=/mnt/dvs_ro --at tmp=/tmp";
/// Prints the copies that are left on any node.
const LEFTOVERS: &str = "srun find /tmp /mnt/shared -maxdepth 3 -name 'launchprobe-*' ! -name launchprobe-runs";

/// What a run printed into `$WORK/NAME`.
fn printed(sandbox: &Sandbox, name: &str) -> String {
    fs::read_to_string(sandbox.path(name)).unwrap()
}

fn json(sandbox: &Sandbox, name: &str) -> Value {
    serde_json::from_str(&printed(sandbox, name)).unwrap()
}

#[track_caller]
fn cell<'a>(run: &'a Value, location: &str, cache: &str) -> &'a Value {
    let is_it = |cell: &&Value| cell["factors"]["location"] == location && cell["factors"]["cache"] == cache;
    run["cells"].as_array().unwrap().iter().find(is_it).unwrap_or_else(|| panic!("no {location} in {run:#}"))
}

#[track_caller]
fn assert_ran_everywhere(run: &Value) {
    assert_eq!(run["verdict"], "healthy", "{run:#}");
    for (location, filesystem) in [("shared", "moosefs"), ("dvs", "fuse.dvs")] {
        assert_eq!(cell(run, location, "cold")["filesystem"], filesystem);
    }
    for cell in ["shared", "dvs", "tmp"].map(|location| cell(run, location, "cold")) {
        assert_eq!((&cell["outcomes"], &cell["cache_state"]), (&json!({"pass": 1}), &json!("verified")), "{cell:#}");
        assert_eq!((&cell["leaks"], &cell["leaks_observed"]), (&json!([]), &json!(true)), "{cell:#}");
    }
}

/// `program` is the end of the command line. `None` means that the test is skipped.
fn runs_from_every_location(launcher: &str, program: &str) -> Option<Finished> {
    let sandbox = Sandbox::new();
    sandbox.write("app.py", "from mpi4py import MPI\nassert MPI.COMM_WORLD.allreduce(1) == MPI.COMM_WORLD.size > 1\n");
    let lines = format!(
        "launchprobe run {THREE_LOCATIONS} --no-in-place --launcher {launcher} --trials 1 --format json {program} \
         >$WORK/run && {LEFTOVERS}"
    );
    let finished = sandbox.on_cluster("", &lines)?.exits(0);
    assert_eq!(finished.stdout, "");
    assert_ran_everywhere(&json(&sandbox, "run"));
    Some(finished)
}

const BUILT_IN: &str = "--workload gather:iterations=1 --storm 4x4";
const PYTHON: &str = "-- /usr/bin/python3 $WORK/app.py";

#[test]
fn the_built_in_program_runs_from_every_location_under_srun() {
    let Some(finished) = runs_from_every_location("srun", BUILT_IN) else { return };
    finished.warns("with --mpi=pmix");
}

#[test]
fn the_built_in_program_runs_from_every_location_under_mpirun() {
    let Some(finished) = runs_from_every_location("openmpi", BUILT_IN) else { return };
    finished.warns("Launcher: openmpi");
}

#[test]
fn python_runs_from_every_location_under_srun() {
    let Some(finished) = runs_from_every_location("srun", PYTHON) else { return };
    finished.warns("with --mpi=pmix");
}

#[test]
fn python_runs_from_every_location_under_mpirun() {
    let Some(finished) = runs_from_every_location("openmpi", PYTHON) else { return };
    finished.warns("Launcher: openmpi");
}

#[test]
#[ignore = "slow: 30 trials on four nodes, under each launcher"]
fn the_default_run_is_healthy() {
    for launcher in ["srun", "openmpi"] {
        let lines = format!("launchprobe run --launcher {launcher} && {LEFTOVERS} >&2");
        let Some(finished) = Sandbox::new().on_cluster("", &lines) else { return };
        let finished = finished.exits(0).prints("No failure in 30 trials").prints("cwd: moosefs at /mnt/shared");
        assert!(!finished.stderr.contains("/launchprobe-"), "{finished}");
    }
}

/// A program without MPI whose library of 2 MB must be read before `main`.
fn heavy_program(sandbox: &Sandbox) {
    sandbox.compile("cc", "ballast.c", "lib/libballast.so", &["-shared", "-fPIC", "-DLIBRARY"]);
    sandbox.compile("cc", "ballast.c", "bin/heavy", &["-Llib", "-lballast", "-Wl,-rpath,$ORIGIN/../lib"]);
}

#[test]
fn cold_trials_cross_the_network_and_a_slow_link_is_named() {
    let sandbox = Sandbox::new();
    heavy_program(&sandbox);
    // The nodes share the machine's cores, so of starts that last milliseconds one node's can well be the slower
    // in every trial. Beside a pause of half a second only the link's delay stands out.
    let lines = "launchprobe run --at shared=/mnt/shared --no-in-place --cache cold,warm --trials 6 --details --out run \
                     -- $WORK/bin/heavy pause && launchprobe report run --format json >$WORK/run";
    let Some(finished) = sandbox.on_cluster("slow n3 16mbit", lines) else { return };
    finished.exits(0).prints("n3").prints("net.rx_bytes");
    let run = json(&sandbox, "run");
    let received = |cache| cell(&run, "shared", cache)["counters"]["net.rx_bytes"].as_u64().unwrap();
    assert!(received("cold") > 4 * 2_000_000 && received("warm") < received("cold") / 20, "{run:#}");
    let named: Vec<_> = run["findings"].as_array().unwrap().iter().filter_map(|found| found["node"].as_str()).collect();
    assert_eq!(named, ["n3"], "{run:#}");
}

#[test]
fn a_location_that_fails_on_one_node_is_reported_with_its_name() {
    let sandbox = Sandbox::new();
    heavy_program(&sandbox);
    let faults = "for node in n1 n2 n3 n4; do on $node install -d -m 1777 /run/{small,dead,half}; done
        on n3 mount -o remount,bind,noexec /tmp
        on n2 mount -t tmpfs -o size=1m tmpfs /run/small
        on n4 rmdir /run/half
        on n1 sh -c 'kill -KILL $(cat /run/dvs_ro.pid)'
        for node in n1 n2 n3 n4; do on $node mount -o remount,bind,ro /mnt/shared; done";
    let lines = format!(
        "launchprobe run --details {THREE_LOCATIONS} --at small=/run/small,local --at half=/run/half,local --trials 1 -- $WORK/bin/heavy
        echo exit $?; {LEFTOVERS} >$WORK/left; srun ls -A /run/small >>$WORK/left"
    );
    let Some(finished) = sandbox.on_cluster(faults, &lines) else { return };
    finished
        .prints("exit 1")
        .prints("On n3: cannot execute /tmp/")
        .prints("Location small could not be used: on n2, not enough space")
        .prints("Location half could not be used: on n4, it does not exist")
        .prints("Location dvs could not be used: on n1, its mount is stale")
        .prints("The nodes disagree about location tmp: on n[1-2,4], it is ")
        .prints("shared: moosefs (ro)")
        .prints("shared moosefs 0/1");
    assert_eq!(printed(&sandbox, "left"), "");
}

const ALL_WAIT: &str = "for node in n1 n2 n3 n4; do until [ -e $WORK/waiting-$node ]; do sleep 0.1; done; done";

#[test]
fn a_node_that_dies_gives_a_failed_trial_and_a_report() {
    let sandbox = Sandbox::new();
    sandbox.script(
        "app",
        "#!/bin/sh\n[ -e second ] || exec touch first\ntouch $WORK/waiting-$(hostname); exec sleep 100\n",
    );
    let fault = format!("({ALL_WAIT}; crash n3; scontrol update nodename=n3 state=down reason=test) &");
    let lines = "launchprobe run --at tmp=/tmp --no-in-place --no-discover --before '! [ -e first ] || touch second' -- $WORK/app
        echo exit $?; srun -N3 -w n1,n2,n4 find /tmp -name 'launchprobe-*' >$WORK/left";
    let Some(finished) = sandbox.on_cluster(&fault, lines) else { return };
    finished.prints("exit 1").prints("1/2").prints("n3 went down").prints("Lost n3 during the run");
    assert_eq!(printed(&sandbox, "left"), "");
}

#[test]
#[ignore = "slow: waits for Slurm's time-outs"]
fn a_node_that_dies_before_slurm_notices_is_named_too() {
    let sandbox = Sandbox::new();
    sandbox.script("app", "#!/bin/sh\ntouch $WORK/waiting-$(hostname); exec sleep 100\n");
    let fault = format!("({ALL_WAIT}; sleep 1; crash n3) &");
    let lines = "launchprobe run --at tmp=/tmp --no-in-place --no-discover --timeout 5s -- $WORK/app";
    let Some(finished) = sandbox.on_cluster(&fault, lines) else { return };
    finished.exits(1).prints("1/1").prints("n3 went down").prints("Lost n3 during the run");
}

#[test]
fn a_hung_location_takes_neither_the_journal_nor_the_run() {
    let sandbox = Sandbox::new();
    // The run's directory and a location, on the head and on one node, from the third trial on.
    let fault =
        "(cd /; until [ -e $WORK/3 ]; do sleep 0.1; done; freeze head shared; freeze n2 shared; touch $WORK/go) &";
    let before = "touch $(($(ls | grep -c \"^[0-9]\") + 1)); while [ -e 3 -a ! -e go ]; do sleep 0.1; done";
    let lines = format!(
        "launchprobe run --at shared=/mnt/shared --at tmp=/tmp --no-in-place --no-discover --trials 3 --timeout 5s \
             --workdir $WORK --before '{before}' -- /bin/true
        cd /; launchprobe report /tmp/launchprobe-rescued-* --format json >$WORK/run"
    );
    let Some(finished) = sandbox.on_cluster(fault, &lines) else { return };
    finished.exits(0).prints("Location shared could not be used: on n2, it does not answer").prints("rescued");
    let run = json(&sandbox, "run");
    assert_eq!(cell(&run, "shared", "cold")["outcomes"], json!({"pass": 1}));
    assert_eq!(cell(&run, "tmp", "cold")["outcomes"], json!({"pass": 3}));
}

#[test]
fn a_location_that_leaves_unkillable_ranks_is_retired() {
    let sandbox = Sandbox::new();
    // Closing a file on a FUSE mount waits for its daemon, whatever the signal.
    let app = "#!/bin/sh\ncase $0:$(hostname) in /tmp/*:n2) exec 7<\"/mnt/dvs_ro/file\"; touch $WORK/open; exec sleep 100; esac\n";
    sandbox.script("app", app);
    let fault = "touch file; (until [ -e $WORK/open ]; do sleep 0.1; done; freeze n2 dvs_ro) &";
    let lines = "launchprobe run --at tmp=/tmp --no-discover --trials 2 --timeout 6s -- $WORK/app";
    let Some(finished) = sandbox.on_cluster(fault, lines) else { return };
    finished
        .exits(1)
        .prints("Location tmp could not be used: on n2, trial")
        .prints("that SIGKILL does not end")
        .prints("0/2");
}

#[test]
fn sizes_refusals_and_delays_are_the_schedulers_business() {
    let sandbox = Sandbox::new();
    sandbox.script("app", "#!/bin/sh\necho $SLURM_NTASKS $(hostname) ${SLURM_CPUS_PER_TASK-} >>$WORK/ranks\n");
    let lines = "run='launchprobe run --at /mnt/shared --no-in-place --no-discover --trials 1'
        $run -N 1,3 --ranks-per-node 2 --launcher-args=-c2 -- $WORK/app >/dev/null
        $run -n 5 --ranks-per-node 4 -- $WORK/app >/dev/null
        $run --launcher-args=--gres=fpga:1 -- $WORK/app >$WORK/refused 2>&1; echo exit $?
        $run --launcher-args='--exclusive -c1' --format json --before 'touch hold; until [ -e held ]; do sleep 0.1; done' \
            --cache warm --out delayed -- /bin/true >$WORK/delayed &
        until [ -e hold ]; do sleep 0.1; done; srun -n32 sh -c 'touch held; sleep 2'; wait";
    let Some(finished) = sandbox.on_cluster("", lines) else { return };
    finished.prints("exit 2");
    let mut ranks: Vec<_> = printed(&sandbox, "ranks").lines().map(|line| line.trim().to_owned()).collect();
    ranks.sort();
    let expected = "2 n1 2,2 n1 2,5 n1,5 n1,5 n1,5 n1,5 n2,6 n1 2,6 n1 2,6 n2 2,6 n2 2,6 n3 2,6 n3 2";
    assert_eq!(ranks.join(","), expected);
    let refused = printed(&sandbox, "refused");
    assert!(refused.contains("which is no trial") && refused.contains("Invalid generic resource"), "{refused}");
    assert_eq!(json(&sandbox, "delayed")["cells"][0]["outcomes"], json!({"pass": 1}));
}

#[test]
fn a_binary_that_the_nodes_cannot_see_is_shipped() {
    let sandbox = Sandbox::new();
    let lines = format!(
        "cp $(dirname $(type -P launchprobe))/launchprobe{{,-mpi}} /tmp; mkdir /tmp/here; cd /tmp/here
        /tmp/launchprobe run --details --at /mnt/shared --no-discover --trials 1 --workload none --storm 2x2 && {LEFTOVERS} >$WORK/left"
    );
    let Some(finished) = sandbox.on_cluster("", &lines) else { return };
    finished.exits(0).prints("No failure in 2 trials").prints("Not every node can execute /tmp/launchprobe");
    assert_eq!(printed(&sandbox, "left"), "");
}

#[test]
fn the_batch_template_runs_from_a_compute_node() {
    let sandbox = Sandbox::new();
    sandbox.write("run.sbatch", include_str!("../../env/batch/run.sbatch"));
    // The shell's own allocation gives up three nodes for the job.
    let lines = "scontrol update job $SLURM_JOB_ID NodeList=n1; unset ${!SLURM_@}
        sbatch -N2 $WORK/run.sbatch --at /tmp --trials 1 --workload none --storm none
        while [ \"$(squeue --noheader --name launchprobe)\" ]; do sleep 0.2; done; cat launchprobe-*.out";
    let Some(finished) = sandbox.on_cluster("", lines) else { return };
    finished.prints("Launcher: srun").prints("No failure in 2 trials");
}
