//! `watch`: the command runs as it would have, and its log says where a silent job is.

use std::fs::read_to_string;

use serde_json::json;

use crate::stacks::{FUNCTIONS, with_halo};
use crate::support::Sandbox;

#[test]
fn input_output_and_status_pass_through_and_a_healthy_job_leaves_nothing() {
    let sandbox = Sandbox::new();
    sandbox.script("job", "cat; printf 'out\\0\\377'; echo err >&2; env | grep -v ^_= | sort; ls /proc/self/fd; grep Sig[BI] /proc/self/status");
    let same = |to: &str| {
        format!(
            "(echo in | env ./job {to}) | cat >a && (echo in | launchprobe watch -- ./job {to}) | cat >b && cmp a b"
        )
    };
    sandbox.shell(&["2>&1", "2>/dev/null", "2>&1 >/dev/null", ">file 2>&1; cat file"].map(same).join(" && ")).exits(0);
    assert!(!sandbox.path("launchprobe-runs").exists());
    sandbox.shell("launchprobe watch -- head -c 50000000 /dev/zero | (sleep 1; wc -c)").prints("50000000");
    sandbox.shell("script -qec 'launchprobe watch -- test -t 0 -a -t 1 -a -t 2' /dev/null").exits(0);
    sandbox.shell("launchprobe watch -- yes 2>/dev/null | head -1; echo ${PIPESTATUS[0]}").prints("y 141");
    sandbox.launchprobe("watch -- sh -c 'exit 7'").exits(7);
    assert_eq!(sandbox.launchprobe("watch -- sh -c 'kill -USR2 $$'").code, None);
    sandbox.launchprobe("watch -- ./missing").exits(127).warns("Cannot run ./missing");
}

#[test]
fn a_signal_reaches_the_command_once_whether_it_was_for_watch_or_for_its_group() {
    let sandbox = Sandbox::new();
    sandbox.script("job", "#!/bin/bash\ntrap 'echo got >>signals' USR1\ntouch started\nuntil [ -e stop ]; do read -t 0.05 <>pipe; done; exit 5\n");
    let lines =
        "mkfifo pipe; touch signals; set -m; launchprobe watch -- ./job & until [ -e started ]; do sleep 0.05; done
        count() { until [ $(wc -l <signals) -ge $1 ]; do sleep 0.05; done; sleep 0.3; }
        kill -USR1 $!; count 1; kill -USR1 -- -$!; count 2; touch stop; wait $!";
    sandbox.shell(lines).exits(5);
    assert_eq!(read_to_string(sandbox.path("signals")).unwrap(), "got\ngot\n");
}

#[test]
fn a_failure_gets_its_cause_from_a_pipe_or_a_file() {
    let sandbox = Sandbox::new();
    sandbox.write("error", include_str!("../logs/missing-library.log"));
    let piped = sandbox.launchprobe("watch --out run -- sh -c 'cat error >&2; exit 3'");
    piped.exits(3).warns("launchprobe: The command ended with exit code 3.").warns("(missing-library)");
    assert_eq!(sandbox.launchprobe("report run --format json").json()["exit"]["causes"][0]["id"], "missing-library");
    // What an earlier job left in the log is not this one's.
    let lines =
        "cp error log; launchprobe watch -- false >>log 2>&1; launchprobe watch -- sh -c 'cat error; false' >>log 2>&1";
    let log = sandbox.shell(&format!("{lines}; grep ^launchprobe: log")).stdout;
    assert_eq!((log.matches("Cause unknown").count(), log.matches("(missing-library)").count()), (1, 1), "{log}");
}

#[test]
fn a_stalled_script_is_explained_and_ended_only_on_request() {
    let (sandbox, calm) = with_halo("mpicc.openmpi", &["-g"]);
    let job = format!("timeout 200 mpirun.openmpi --oversubscribe -n 3 {calm} ./halo skip");
    sandbox.write(
        "job.sh",
        format!(
            "(until [ -e ready-0 -a -e ready-1 -a -e ready-2 ]; do echo; sleep 0.1; done) &\n{job}\necho went on\n"
        ),
    );
    let killed = sandbox.launchprobe("watch --stall 4s --kill-on-stall --out run -- bash job.sh");
    assert!(killed.code != Some(0) && !killed.stdout.contains("went on"), "{killed}");
    killed.warns("without output. 2 ranks wait in MPI_Allreduce for rank 1").warns("More: launchprobe report run");
    for format in ["text", "markdown", "html", "csv", "json"] {
        sandbox.launchprobe(&format!("report run --format {format}")).exits(0).prints("halo.c:17");
    }
    let hidden = sandbox.launchprobe("report run --anonymize --hide halo --format json").exits(0).json();
    assert_eq!((&hidden["snapshots"][0]["suspects"], &hidden["exit"]["killed"]), (&json!([1]), &json!(true)));
    crate::support::eventually("the ranks have ended", || sandbox.processes().is_empty());
}

#[test]
fn a_silent_job_that_computes_is_not_ended_and_is_looked_at_ever_less() {
    let sandbox = Sandbox::new();
    let job = "sh -c 'until [ -e stop ]; do :; done'";
    let lines = format!(
        "launchprobe watch --stall 0.5s --kill-on-stall --out run -- {job} 2>log &
         until [ $(grep -c Looked log) -ge 3 ] || ! kill -0 $!; do sleep 0.1; done; touch stop; wait $!"
    );
    sandbox.shell(&lines).exits(0);
    let snapshots = sandbox.launchprobe("report run --format json").json()["snapshots"].clone();
    let silence = |at: usize| {
        let reason = snapshots[at]["reason"].as_str().unwrap().replace("after ", "").replace(" without output", "");
        let (number, unit) = reason.split_once(' ').unwrap();
        number.parse::<f64>().unwrap() / if unit == "ms" { 1000.0 } else { 1.0 }
    };
    assert!(silence(2) >= 1.9 * silence(1) && snapshots[2]["groups"][0]["moving"] == true, "{snapshots:#}");
}

#[test]
fn after_sigkill_the_job_keeps_its_output_and_the_run_opens() {
    let sandbox = Sandbox::new();
    let lines = "mkfifo pipe out; cat out >log & launchprobe watch --stall 1s --out run -- sh -c 'read line <pipe; echo done' >out 2>&1 &
        until grep -q More: log; do sleep 0.1; done; kill -KILL $!; wait $!; echo >pipe; wait; tail -1 log; launchprobe report run";
    sandbox.shell(lines).exits(0).prints("done").prints("work/pipe (");
}

#[test]
fn a_full_disk_or_a_closed_directory_does_not_harm_the_job() {
    let sandbox = Sandbox::new();
    let job = "--stall 0.2s -- sh -c 'sleep 2; echo done; exit 4'";
    for before in ["ulimit -f 0; launchprobe watch", "launchprobe watch --out /proc/run"] {
        sandbox.shell(&format!("{before} {job}")).exits(4).prints("done").warns("nothing is stored");
    }
}

#[test]
fn on_the_cluster_a_job_is_looked_at_before_its_time_limit_though_its_run_directory_hangs() {
    let (sandbox, calm) = with_halo("mpicc.openmpi", &["-g"]);
    // Slurm's shortest limit is a minute, so the variable with which it announces the end is set by hand.
    let job = format!("CULPRIT=5 timeout 200 srun --mpi=pmix -n 8 --ntasks-per-node 2 {calm} ./halo skip");
    let lines = format!(
        "{FUNCTIONS}cd $WORK; {job} >/dev/null 2>&1 & ready 8; sleep 1
         launchprobe stacks --pid $! | head -1; kill $!; wait; rm ready-*
         SLURM_JOB_END_TIME=$(($(date +%s) + 24)) launchprobe watch -- bash -c 'mpirun -n 8 --map-by ppr:2:node -x CULPRIT=5 {calm} ./halo skip' 2>log &
         until grep -q More: log; do sleep 0.2; done; kill $!; cat log
         touch freeze; until [ -e frozen ]; do sleep 0.1; done
         launchprobe watch --out /mnt/shared/run -- sh -c 'echo unharmed; exit 0'; echo exit $?"
    );
    let fault = "(cd /; until [ -e $WORK/freeze ]; do sleep 0.1; done; freeze head shared; touch $WORK/frozen) &";
    let Some(seen) = sandbox.on_cluster(fault, &lines) else { return };
    let headline = "7 ranks wait in MPI_Allreduce for rank 5 on n3";
    let seen =
        seen.prints(&format!("Looked shortly before the allocation's end. {headline}")).prints("unharmed exit 0");
    assert!(seen.stdout.starts_with(headline), "{seen}");
}

#[test]
fn the_ticket_of_a_watched_job_has_its_id_and_the_version() {
    let sandbox = Sandbox::new();
    sandbox.shell("LSB_JOBID=4711 launchprobe watch --out run -- false").exits(1);
    sandbox.launchprobe("report run --format markdown").prints("Job: 4711").prints("launchprobe: 0.");
}
