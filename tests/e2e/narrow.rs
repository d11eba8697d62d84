//! `launchprobe narrow`, on real faults.

use std::fs;

use serde_json::{Value, json};

use crate::support::Sandbox;

/// Fails from as many ranks as the file `from` says, unless `A` and `B` are set.
const SIZED: &str = r#"#!/bin/sh
[ "$OMPI_COMM_WORLD_SIZE" -lt "$(cat from)" ] || [ "$A$B" = 11 ]
"#;

fn sized(from: u32) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.script("app", SIZED);
    sandbox.write("from", from.to_string());
    sandbox
        .launchprobe("run --out run --launcher openmpi -n 2,6 --trials 4 --before 'echo >> launches' --yes -- ./app")
        .exits(i32::from(from <= 6));
    sandbox
}

/// Runs the command with which a search ended.
fn reproduce(sandbox: &Sandbox, result: &Value, options: &str) -> crate::support::Finished {
    let command = result["command"].as_str().unwrap();
    sandbox.shell(&command.replacen(" run ", &format!(" run {options} "), 1).replacen(
        " narrow ",
        &format!(" narrow {options} "),
        1,
    ))
}

#[test]
fn finds_the_smallest_job_and_resumes_without_repeating_a_trial() {
    let sandbox = sized(4);
    let result = sandbox.launchprobe("narrow run --for ranks --format json --yes").exits(0).json();
    assert_eq!((&result["format"], &result["ranks"]), (&json!(1), &json!(4)), "{result}");
    assert_eq!(sandbox.launchprobe("report run/narrow-ranks --format json").exits(0).json(), result);
    reproduce(&sandbox, &result, "--trials 4 --yes").exits(1).prints("Fails only at 4 ranks");

    // As a kill would leave it: cut in the middle of the third trial from the end.
    let path = sandbox.path("run/narrow-ranks/journal.jsonl");
    let journal = fs::read_to_string(&path).unwrap();
    let cut = journal.rmatch_indices("\n{\"trial\"").nth(2).unwrap().0;
    fs::write(&path, &journal[..cut + 20]).unwrap();
    sandbox.launchprobe("report run/narrow-ranks").exits(0).prints("Resume: launchprobe narrow --resume");
    sandbox.write("launches", "");
    sandbox
        .launchprobe("narrow --resume run/narrow-ranks --yes")
        .exits(0)
        .prints("The smallest job that fails has 4 ranks");
    let discovery_and_three_trials = 4;
    assert_eq!(fs::read(sandbox.path("launches")).unwrap().len(), discovery_and_three_trials);
}

#[test]
fn combines_the_users_candidates_and_says_when_none_works() {
    let sandbox = sized(4);
    sandbox.launchprobe("narrow run --for cure --yes").exits(1).prints("No cure was found");
    let result = sandbox.launchprobe("narrow run --for cure --try A=1 --try C=1 --format json --yes").exits(1).json();
    assert_eq!((&result["cure"], &result["conclusion"]), (&Value::Null, &json!("exhausted")));
    sandbox
        .launchprobe("narrow run --for cure --try 'A=1 C=1' --try B=1 --yes")
        .exits(0)
        .prints("Cure: A=1 B=1 With it")
        .prints("mpirun -x A=1 -x B=1 ...")
        .prints("pairs of trials at 2 ranks")
        .prints("--try 'A=1 B=1'");
}

#[test]
fn says_when_there_is_nothing_to_narrow() {
    let sandbox = Sandbox::new();
    sandbox.script("app", "#!/bin/sh\n[ ! -e broken ]\n");
    sandbox.launchprobe("run --out fine --launcher local -n 2 --cache warm --try A=1 --trials 1 -- ./app").exits(0);
    sandbox.launchprobe("narrow fine --for ranks").exits(1).prints("no trial of this run failed");

    let broken = sandbox.write("broken", "");
    sandbox.launchprobe("run --out run --launcher local -n 2 --cache warm --try A=1 --trials 3 -- ./app").exits(1);
    sandbox.launchprobe("narrow run --for ranks --budget 1ms").exits(1).prints("The time ran out");
    sandbox.launchprobe("narrow run --for ranks --resume").exits(0).prints("It fails even at 1 rank");
    sandbox.launchprobe("narrow run --for nodes").exits(2).warns("needs an allocation");
    sandbox.launchprobe("narrow run --for files").exits(2).warns("--good DIR");
    sandbox.launchprobe("narrow run --for ranks --cell ranks=9").exits(2).warns("env=A=1");
    fs::remove_file(broken).unwrap();
    sandbox.launchprobe("narrow run --for ranks").exits(1).prints("the failure did not come back");
}

/// A program in `prefix` that links five libraries, of which `libc3.so` is picky.
fn picky(sandbox: &Sandbox, prefix: &str) {
    let mut flags = vec![format!("-L{prefix}/lib"), "-Wl,--no-as-needed,-rpath,$ORIGIN/../lib".to_owned()];
    for n in 1..=5 {
        let picky = if n == 3 { "-DPICKY" } else { "-DPLAIN" };
        sandbox.compile(
            "cc",
            "picky_library.c",
            &format!("{prefix}/lib/libc{n}.so"),
            &["-shared", "-fPIC", "-DLIBRARY", picky],
        );
        flags.push(format!("-lc{n}"));
    }
    sandbox.compile(
        "cc",
        "picky_library.c",
        &format!("{prefix}/bin/app"),
        &flags.iter().map(String::as_str).collect::<Vec<_>>(),
    );
}

#[test]
fn names_the_one_library_that_misbehaves_on_a_location() {
    let sandbox = Sandbox::new();
    picky(&sandbox, "app");
    let (bad, good) = (sandbox.dir("bad"), sandbox.dir("good dir"));
    let culprit = json!([sandbox.path("app/lib/libc3.so")]);
    let run = "run --launcher local -n 1 --trials 3 --at bad=bad";
    sandbox.launchprobe(&format!("{run} --at 'good=good dir' --out run -- app/bin/app")).exits(1);
    let result = sandbox.launchprobe("narrow run --for files --format json").exits(0).json();
    assert_eq!((&result["files"], &result["found"]["files"]["came_along"]), (&culprit, &json!([])), "{result}");
    reproduce(&sandbox, &result, "").exits(0).prints("It takes one file on bad");
    let by_name = sandbox.shell("BY_NAME=1 launchprobe narrow run --for files --format json").exits(0).json();
    assert_eq!(by_name["files"], culprit);

    // Here the only good location is the install itself.
    sandbox.launchprobe(&format!("{run} --cache fresh --out lone -- app/bin/app")).exits(1);
    assert_eq!(sandbox.launchprobe("narrow lone --for files --format json").exits(0).json()["files"], culprit);
    assert_eq!((bad.read_dir().unwrap().count(), good.read_dir().unwrap().count()), (0, 0));
}

#[test]
fn narrows_the_files_of_an_install_without_changing_it() {
    let sandbox = Sandbox::new();
    picky(&sandbox, "bad/app");
    sandbox.dir("good");
    let listing = || sandbox.shell("find bad -printf '%p %y %i %T@ %C@\\n'").exits(0).stdout;
    let before = listing();
    sandbox.launchprobe("run --launcher local -n 1 --trials 4 --at good --out run -- bad/app/bin/app").exits(1);
    sandbox
        .launchprobe("narrow run --for files")
        .exits(0)
        .prints("It takes one file in its current place:")
        .prints("lib/libc3.so With only");
    assert_eq!(listing(), before);
}

#[test]
#[ignore = "slow: with some candidates, MPICH hangs in MPI_Finalize until the deadline"]
fn the_cure_for_a_user_namespace_a_rank_survives_large_messages() {
    let sandbox = Sandbox::new();
    let Some(probe) = sandbox.mpich_probe() else { return };
    let options = "-n 2 --storm none --cache warm --workload gather:sizes=8:time=200ms --trials 2 --wrap 'unshare -U --map-current-user'";
    sandbox.launchprobe(&format!("run --out run --mpi-probe {} {options}", probe.display())).exits(1);
    let narrowed = sandbox
        .launchprobe("narrow run --for cure --try UCX_POSIX_USE_PROC_LINK=n --timeout 10s --format json")
        .exits(0);
    let result = narrowed.json();
    assert!(result["cure"]["env"]["UCX_TLS"].as_str().unwrap().contains("cma"), "{narrowed}");
    let found = &result["found"]["cure"];
    let is_partial = |one: &Value| one["env"] == json!({"UCX_POSIX_USE_PROC_LINK": "n"}) && one["workload"].is_string();
    assert!(found["rejected"].as_array().unwrap().iter().any(is_partial), "{narrowed}");
    assert_eq!(
        (&found["retests"][0]["workload"], &found["retests"][0]["with"]["failures"]),
        (&json!("gather:time=200ms"), &json!(0))
    );
    assert_eq!(found["cost"]["measured"], "without the wrap");
}

#[test]
#[ignore = "slow: about 30 launches of 8 ranks, some of which hang"]
fn the_cure_for_colliding_windows_is_an_osc_setting() {
    let sandbox = Sandbox::new();
    sandbox
        .launchprobe("run --out run -n 8 --storm none --cache warm --workload windows:time=500ms --only --trials 3 --timeout 20s")
        .exits(1);
    let narrowed = sandbox.launchprobe("narrow run --for cure --format json").exits(0);
    assert!(narrowed.json()["cure"]["env"]["OMPI_MCA_osc"].is_string(), "{narrowed}");
}

#[test]
fn names_a_broken_node_of_the_cluster() {
    let sandbox = Sandbox::new();
    sandbox.script("app", "#!/bin/sh\n[ \"$(hostname)\" != n3 ] || kill -ABRT $$\n");
    let lines = r#"cp "$WORK/app" .
        launchprobe run --out run -N 2,4 --ranks-per-node 1 --cache warm --trials 10 --no-discover -- ./app >&2
        launchprobe narrow run --for nodes --format json"#;
    let Some(done) = sandbox.on_cluster("", lines) else { return };
    let done = done.exits(0).warns("Failures begin on node n3");
    assert_eq!(done.json()["nodes"], json!(["n3"]), "{done}");
}
