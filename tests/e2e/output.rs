//! A program's output decides only what the user's patterns say, and the end of a launch loses nothing.

use std::fs;

use serde_json::{Value, json};

use crate::support::Sandbox;

const ONCE: &str = "run --launcher local -n 1 --only --cache warm --trials 1 --no-discover --format json";

fn outcome(sandbox: &Sandbox, options: &str, script: &str) -> String {
    sandbox.script("app", &format!("#!/bin/sh\n{script}\n"));
    let report = sandbox.launchprobe(&format!("{ONCE} {options} -- ./app")).json();
    report["cells"][0]["outcomes"].as_object().unwrap().keys().next().unwrap().clone()
}

#[test]
fn patterns_see_whole_lines() {
    let sandbox = Sandbox::new();
    for (options, script, expected) in [
        ("--pass-on '^step 1$'", "printf 'step 1'; sleep .5; echo 0; exit 3", "failed"),
        ("--fail-on '^step 1$'", "printf 'step 1' >&2; sleep .5; echo 0 >&2", "pass"),
        ("--pass-on '^step 1$'", "printf 'step 1'", "pass"),
        ("--pass-on 'ready>'", "printf 'ready> '; sleep 200", "pass"),
        ("--pass-on '^ready$'", "printf '10%%\\r\\033[32mready\\033[0m\\r'; sleep 200", "pass"),
        ("--fail-on ERROR", "echo 'ERROR: cannot reach me@lp on port 1'", "failed"),
        ("--fail-on '^x{5}$|^y'", "printf z; head -c 200000 /dev/zero | tr '\\0' y; echo xxxxx", "pass"),
    ] {
        assert_eq!(outcome(&sandbox, options, script), expected, "{options} on {script}");
    }
}

#[test]
fn an_error_after_much_output_is_still_found() {
    let sandbox = Sandbox::new();
    sandbox.script("app", "#!/bin/sh\nyes 1 | head -c 34000000\necho 'app: error while loading shared libraries: libx.so: cannot open shared object file'\nexit 127\n");
    let report = sandbox.launchprobe(&format!("{ONCE} -- ./app")).exits(1).json();
    assert_eq!(report["causes"][0]["id"], "missing-library", "{report:#}");
}

#[test]
fn time_spent_suspended_is_no_hang() {
    let stops = [("the driver", "$driver"), ("the job", "$(below $driver)"), ("the rank", "$(cat pid)")];
    std::thread::scope(|scope| {
        for (what, whom) in stops {
            scope.spawn(move || {
                let sandbox = Sandbox::new();
                sandbox.script("app", "#!/bin/sh\n[ -e pid ] && exit\necho $$ >pid\nexec sleep 200\n");
                let run = sandbox.shell(&format!(
                    "below() {{ for child in $(cat /proc/$1/task/*/children); do echo $child; below $child; done; }}
                    launchprobe {} --timeout 4s -- ./app & driver=$!
                    until [ -s pid ]; do sleep 0.05; done
                    stopped={whom}; kill -STOP $stopped; sleep 6; kill -CONT $stopped; wait $driver",
                    ONCE.replace("--trials 1", "--trials 2")
                ));
                let report = run.exits(0).json();
                assert_eq!(report["launches"]["by_purpose"], json!({"trial": 2, "not-counted": 1}), "{what}");
            });
        }
    });
}

/// Its ranks ignore SIGTERM, and so leave the agents the least time.
const READY: &str = "import json, signal, time\nfrom mpi4py import MPI\nsignal.signal(signal.SIGTERM, signal.SIG_IGN)\n\
                     MPI.COMM_WORLD.Barrier()\nprint('ready', flush=True)\ntime.sleep(200)\n";

#[track_caller]
fn has_whole_trace(report: &Value, ranks: usize) {
    let cell = &report["startup"]["cells"][0];
    let with_imports =
        cell["ranks"].as_array().unwrap().iter().filter(|rank| rank["imports"].to_string().contains("json"));
    assert_eq!((with_imports.count(), &report["cells"][0]["leaks_observed"]), (ranks, &json!(true)), "{report:#}");
}

#[test]
fn pass_on_keeps_the_trace_and_the_leaks() {
    let sandbox = Sandbox::new();
    sandbox.write("mpi.py", READY);
    sandbox.write(
        "plain.py",
        READY.replace("from mpi4py import MPI", "").replace("MPI.COMM_WORLD.Barrier()", "time.sleep(2)"),
    );
    for (launcher, script) in [("openmpi", "mpi.py"), ("hydra", "plain.py")] {
        let run = "run -n 2 --at . --no-in-place --cache warm --trials 1 --pass-on ready --format json";
        has_whole_trace(
            &sandbox.launchprobe(&format!("{run} --launcher {launcher} -- /usr/bin/python3 {script}")).exits(0).json(),
            2,
        );
    }
}

#[test]
fn under_srun_neither_pass_on_nor_the_end_of_the_time_loses_anything() {
    let sandbox = Sandbox::new();
    sandbox.write("mpi.py", READY);
    sandbox.compile("mpicc", "picky.c", "picky", &[]);
    let lines = format!(
        "cd $WORK; launchprobe run -N 2 --ranks-per-node 1 --at /tmp --no-in-place --cache warm --trials 1 --pass-on ready \
             --format json -- /usr/bin/python3 mpi.py >passed.json
         launchprobe run -N 2 --ranks-per-node 1 --only --cache warm --budget 30s --base-wrap '{}' -- ./picky hang",
        sandbox.calm_waiting()
    );
    let Some(finished) = sandbox.on_cluster("", &lines) else { return };
    finished.exits(2).prints("Its last launch had run for").prints("1 in Barrier").prints("Rank 1 on n2: at main");
    has_whole_trace(&serde_json::from_slice(&fs::read(sandbox.path("passed.json")).unwrap()).unwrap(), 2);
}
