//! What a run rules out before it blames something, and how many launches it spends.

use std::fs;

use serde_json::{Value, json};

use crate::support::Sandbox;

const RUN: &str = "run --launcher local -n 1 --cache warm";
const COUNTS: &str = "echo >>$HOME/launches";

fn launches(sandbox: &Sandbox) -> usize {
    fs::read_to_string(sandbox.path("launches")).unwrap().len()
}

fn with_long_location(script: &str) -> (Sandbox, String) {
    let (sandbox, long) = (Sandbox::new(), "deep/".repeat(20));
    sandbox.dir(&long);
    sandbox.script("app", &format!("#!/bin/bash\n{script}\n"));
    (sandbox, format!("--at cfs={long}"))
}

#[test]
fn a_paths_length_is_not_taken_for_its_location() {
    let (sandbox, at) = with_long_location("((${#0} < 120))");
    let run = sandbox.launchprobe(&format!("{RUN} {at} --out run -- ./app")).exits(1);
    let run = run.prints("Fails only from a copy with a long path").prints("The path's length matters");
    assert!(!run.stdout.contains("installed on cfs"), "{run}");
    let finding = &sandbox.launchprobe("report run --format json").json()["findings"][0];
    assert_eq!((&finding["when"], &finding["copy"]["factor"]), (&json!({}), &json!("path-length")));
    sandbox.launchprobe("narrow run --for files").exits(1).prints("The path's length matters");

    sandbox.dir("s");
    let run = sandbox.launchprobe(&format!("{RUN} {at} --at s --no-in-place -- ./app"));
    run.exits(1).prints("Fails only from a copy with a long path");
}

#[test]
fn being_a_copy_is_not_taken_for_a_location() {
    let (sandbox, at) = with_long_location("[[ $0 != */launchprobe-* ]]");
    sandbox.dir("other");
    let run = sandbox.launchprobe(&format!("{RUN} {at} --at other --out run -- ./app"));
    run.exits(1).prints("Fails only from a copy: ").prints("Being a copy matters");
    sandbox.launchprobe("narrow run --for files").exits(1).prints("Being a copy matters");
}

#[test]
fn a_location_is_blamed_once_the_control_passes_and_with_a_caveat_if_there_was_none() {
    let (sandbox, at) = with_long_location("[[ $0 != */deep/* ]]");
    let run =
        |more: &str| sandbox.launchprobe(&format!("{RUN} {at} {more} -- ./app")).exits(1).prints("installed on cfs");
    run("--details").prints("It is not the path's length, or being a copy").prints("2 to check the copy");
    run("--trials 5 --max-launches 11 --no-trace").prints("No control has ruled out the path's length");
    assert_eq!(sandbox.tree("deep").len(), 19);
}

#[test]
fn a_space_in_the_failing_path_is_pointed_out() {
    let (sandbox, _) = with_long_location("test -e $0");
    sandbox.dir("my dir");
    sandbox
        .launchprobe(&format!("{RUN} --at 'x=my dir' -- ./app"))
        .exits(1)
        .prints("Only the failing paths have a space");
}

#[test]
fn an_original_that_fails_does_not_convict_its_filesystem() {
    let (sandbox, at) = with_long_location("[[ $0 == */launchprobe-* ]]");
    let run = sandbox.launchprobe(&format!("{RUN} {at} -- ./app"));
    run.exits(1)
        .prints("Fails only when installed in its current place")
        .prints("The filesystem is not shown to matter");
}

#[test]
fn a_rebuild_stops_a_run_and_its_resumption() {
    let sandbox = Sandbox::new();
    sandbox.script("next", "#!/bin/sh\nexit 1\n");
    sandbox.script("app", &format!("#!/bin/sh\n{COUNTS}\n[ $(wc -l <launches) != 4 ] || mv next app\n"));
    let run = sandbox.launchprobe(&format!("{RUN} --only --yes --out run --format json -- ./app")).exits(2);
    let report = run.prints("app has changed since the run began").json();
    assert_eq!((&report["verdict"], &report["cells"][0]["failures"]), (&json!("inconclusive"), &json!(0)));
    sandbox.launchprobe("run --resume run").exits(2).warns("app has changed since the run began");
    assert_eq!(launches(&sandbox), 4);
}

#[test]
fn a_run_is_resumed_only_as_the_same_experiment_and_says_so() {
    let sandbox = Sandbox::new();
    sandbox.launchprobe(&format!("{RUN} --only --trials 2 --out run -- echo hello")).exits(0);
    for option in ["--fail-on hello", "--timeout 1s", "--no-trace", "--before true", "--launcher-args=-x"] {
        let flag = option.split([' ', '=']).next().unwrap();
        let refusal = format!("{flag} would make another experiment");
        sandbox.launchprobe(&format!("run --resume run --trials 4 {option}")).exits(2).warns(&refusal);
    }
    sandbox.launchprobe("run --resume run --trials 4 -n 1").exits(0).prints("No failure in 4 trials");
    sandbox.launchprobe("report run --details").prints(", with --ranks 1 --trials 4");
}

#[test]
fn no_more_launches_are_made_than_allowed_or_announced_and_each_is_accounted_for() {
    let sandbox = Sandbox::new();
    sandbox.script("app", &format!("#!/bin/sh\n{COUNTS}\nexit 1\n"));
    let run = |options: &str, made: usize| -> Value {
        let _ = fs::remove_file(sandbox.path("launches"));
        let report =
            sandbox.launchprobe(&format!("run --launcher local -n 1 {options} --format json -- ./app")).exits(1).json();
        assert_eq!((launches(&sandbox), &report["launches"]["total"]), (made, &json!(made)), "{options}");
        report
    };
    let one = run("--max-launches 1", 1);
    assert_eq!(
        (&one["launches"]["by_purpose"], &one["startup"]["cells"][0]["traced"]),
        (&json!({"trial": 1}), &json!(true))
    );
    run("--only --trials 1 --no-discover", 1);
    let capped = run("--try A=1 --max-launches 6 --out run", 6);
    assert_eq!(capped["launches"]["by_purpose"], json!({"discovery": 1, "tracer-control": 1, "trial": 4}));
    assert_eq!(capped["ending"], "launch-limit");
    sandbox.launchprobe("run --resume run").exits(2).warns("Give a higher --max-launches");
    sandbox.launchprobe("run --resume run --max-launches 9 --yes --details").exits(1).prints("Launches: 9 (");
    assert_eq!(launches(&sandbox), 9);
}

#[test]
fn state_that_the_first_launch_left_is_named() {
    let run =
        Sandbox::new().launchprobe(&format!("{RUN} --only -- sh -c 'mkdir out'")).exits(1).prints("--workdir fresh");
    assert!(run.stdout.starts_with("The first launch passed") && !run.stdout.contains("No launch worked"), "{run}");
    assert!(!run.stdout.contains("cache-race"), "{run}");
}

#[test]
fn a_program_that_cannot_bear_discovery_has_no_first_run_fault() {
    let sandbox = Sandbox::new();
    // As LeakSanitizer does, it refuses to run under ptrace.
    let refuses = "grep -q 'TracerPid:.0' /proc/self/status";
    let run = sandbox.launchprobe(&format!("{RUN} --only --trials 2 -- sh -c \"{refuses}\""));
    let run = run.exits(0).prints("Discovery's tracing makes the program fail");
    assert!(!run.stdout.contains("first-run"), "{run}");
}

#[test]
fn a_process_limit_that_leaves_no_room_is_named_and_is_not_the_programs_failure() {
    let run = Sandbox::new().shell("ulimit -u 20; exec launchprobe run --launcher local -n 4 -- true");
    assert_eq!(run.exits(2).warns("`ulimit -u` allows you 20").stdout, "");
}

#[test]
fn what_was_not_tested_is_not_healthy() {
    let sandbox = Sandbox::new();
    sandbox.script("app", "#!/bin/sh\n[ -z \"$A\" ]\n");
    let at = format!("{RUN} --at . --format json");
    for options in ["--trials 1 --exclude '*'", "--max-launches 1"] {
        assert_eq!(sandbox.launchprobe(&format!("{at} {options} -- ./app")).exits(2).json()["verdict"], "inconclusive");
    }

    sandbox.launchprobe(&format!("{RUN} --try A=1 --out run -- ./app")).exits(1);
    let journal = fs::read_to_string(sandbox.path("run/journal.jsonl")).unwrap();
    let report = |journal: String| {
        sandbox.write("changed/journal.jsonl", journal);
        sandbox.launchprobe("report changed --format json").exits(0).json()
    };
    for (outcome, warning) in [("\"outcome\":fai", "damaged"), ("\"outcome\":\"melted\"", "newer release")] {
        let changed = report(journal.replace("\"outcome\":\"failed\"", outcome));
        assert!(
            changed["verdict"] == "inconclusive" && changed["warnings"].to_string().contains(warning),
            "{changed:#}"
        );
    }
    assert_eq!(report(journal.repeat(2)), report(journal));
}

#[test]
fn a_hang_before_mpi_init_has_no_start_up_time() {
    let run = Sandbox::new()
        .launchprobe(&format!("{RUN} --only --trials 1 --no-discover --timeout 2s --details -- sleep 100"));
    let run = run.exits(1).prints("Start-up did not finish").prints("If the program only runs for long");
    assert!(!run.stdout.contains("% of start-up"), "{run}");
}
