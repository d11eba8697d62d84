//! A node is named only on evidence that tells it from the others and from its ranks.

use crate::support::Sandbox;

#[test]
fn placed_jobs_name_a_bad_node_and_clear_a_node_whose_rank_fails() {
    let sandbox = Sandbox::new();
    // Every other launch with n3 fails there.
    sandbox.script("node", "#!/bin/sh\n[ $(hostname) != n3 ] || ! rm /tmp/flag 2>/dev/null || exit 1\n[ $(hostname) != n3 ] || touch /tmp/flag\n");
    sandbox.script("rank", "#!/bin/sh\n[ $SLURM_PROCID != $((SLURM_NTASKS - 1)) ]\n");
    let run = "launchprobe run --ranks-per-node 1 --only --cache warm";
    let lines = format!("{run} --details -- $WORK/node; {run} --format json -- $WORK/rank >$WORK/rank.json");
    let Some(finished) = sandbox.on_cluster("", &lines) else { return };
    finished.prints("Fails only with node n3 in the job").prints("against 0 of").prints("to check the nodes");
    let rank = std::fs::read_to_string(sandbox.path("rank.json")).unwrap();
    let summary = serde_json::from_str::<serde_json::Value>(&rank).unwrap()["summary"].to_string();
    assert!(summary.contains("No single node is at fault") && !summary.contains("n4"), "{summary}");
}

#[test]
#[ignore = "slow: waits out a deadline, and then for a slow link"]
fn a_node_that_is_too_slow_for_the_first_deadline_is_named_as_slow() {
    let sandbox = Sandbox::new();
    sandbox.compile("mpicc", "picky.c", "picky", &[]);
    let lines = "launchprobe run --ranks-per-node 1 --at shared=/mnt/shared --no-in-place --trials 3 -- $WORK/picky";
    let Some(finished) = sandbox.on_cluster("slow n3 3mbit", lines) else { return };
    finished
        .exits(0)
        .prints("Node n3 starts the program more slowly")
        .prints("on shared (moosefs)")
        .prints("given longer");
}
