//! `launchprobe run`: experiments that come to their end, and their reports.

use serde_json::{Value, json};

use crate::support::Sandbox;

fn cells(report: &Value) -> &[Value] {
    report["cells"].as_array().unwrap()
}

fn failure_findings(report: &Value) -> Vec<&Value> {
    let findings = report["findings"].as_array().unwrap().iter();
    findings.filter(|finding| finding["kind"] == "failure").map(|finding| &finding["when"]).collect()
}

/// The cell and round of each trial in a run's journal.
fn order(sandbox: &Sandbox, run: &str) -> Vec<(u64, u64)> {
    let journal = std::fs::read_to_string(sandbox.path(run).join("journal.jsonl")).unwrap();
    let entries = journal.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    entries.filter_map(|entry| Some((entry["trial"]["round"].as_u64()?, entry["trial"]["cell"].as_u64()?))).collect()
}

#[test]
fn the_default_run_measures_every_phase_from_each_location_cold_and_warm() {
    let sandbox = Sandbox::untuned();
    let report =
        sandbox.launchprobe("run --trials 1 --out run --format json").exits(0).warns("Launcher: openmpi").json();
    assert_eq!((&report["format"], &report["verdict"]), (&json!(1), &json!("healthy")));
    let levels: Vec<_> =
        cells(&report).iter().map(|cell| json!([cell["factors"]["location"], cell["factors"]["cache"]])).collect();
    assert_eq!(levels, ["in-place", "cwd", "shm"].map(|at| ["cold", "warm"].map(|cache| json!([at, cache]))).concat());
    for cell in cells(&report) {
        assert_eq!((&cell["factors"]["ranks"], &cell["factors"]["workload"]), (&json!(4), &json!("gather")));
        assert_eq!((&cell["outcomes"], &cell["leaks"]), (&json!({"pass": 1}), &json!([])), "{cell}");
        for phase in ["loading", "storm", "peers", "init", "first-collective", "workload", "finalize"] {
            assert!(cell["phases"][phase].as_f64().unwrap() > 0.0, "{phase} in {cell}");
        }
    }
    let (cwd, shm) = (&report["cells"][2], &report["cells"][4]);
    assert_eq!((&cwd["cache_state"], &cwd["leaks_observed"]), (&json!("verified"), &json!(true)));
    assert_eq!((&shm["cache_state"], &shm["filesystem"]), (&json!("impossible"), &json!("tmpfs")));
    assert_eq!(sandbox.tree(""), ["run", "run/journal.jsonl", "run/plan.toml"].map(std::path::PathBuf::from));
}

#[test]
fn a_warning_that_passing_cells_print_too_is_no_likely_cause() {
    let sandbox = Sandbox::new();
    let warning = "echo 'mmap: No space left on device while creating /dev/shm/vader_segment.1' >&2";
    sandbox.script("app", &format!("#!/bin/sh\n{warning}\ncase $0 in */bad/*) exit 1; esac\n"));
    sandbox.dir("bad");
    let run =
        sandbox.launchprobe("run --launcher local -n 1 --at bad --trials 4 --no-trace --details --out run -- ./app");
    assert!(!run.stdout.contains("Likely cause"), "{run}");
    run.exits(1).prints("Seen as often where nothing fails:").prints("(shm-space)");
}

#[test]
fn an_open_question_ends_with_the_command_that_settles_it() {
    let sandbox = Sandbox::new();
    sandbox.script("app", "#!/bin/sh\ntest -z \"$BAD\"\n");
    let run = sandbox.launchprobe("run --launcher local -n 1 --try BAD=1 --trials 2 --no-trace --out run -- ./app");
    let next = run.stdout.lines().find_map(|line| line.trim().strip_prefix("launchprobe ")).unwrap_or("");
    assert!(run.stdout.starts_with("Inconclusive") && next.contains("--trials"), "{run}");
    sandbox.launchprobe(next).exits(1).prints("Fails only with `BAD=1`");
}

#[test]
fn names_the_location_under_which_a_program_aborts_and_reprints_the_report() {
    let sandbox = Sandbox::new();
    sandbox.compile("mpicc.openmpi", "picky.c", "mes outils/pické", &[]);
    let (_, bad) = (sandbox.dir("bon répertoire"), sandbox.dir("mauvais répertoire"));
    let run = sandbox.launchprobe(&format!(
        "run --at 'a=bon répertoire' --at 'b={bad}' -n 2 --out 'le run' -- 'mes outils/pické' abort 'under={bad}'",
        bad = bad.display()
    ));
    let run = run.exits(1).warns("rewrite its outputs").prints("launchprobe narrow 'le run' --for files");
    assert!(run.stdout.starts_with("Fails only when installed on b"), "{run}");
    assert_eq!(sandbox.launchprobe("report 'le run'").exits(0).stdout, run.stdout);

    let report = sandbox.launchprobe("report 'le run' --format json").exits(0).json();
    assert_eq!(failure_findings(&report), [&json!({"location": ["b"]})]);
    let output = report["failed_trials"][0]["seen"]["output"].as_str().unwrap();
    assert!(std::fs::read_to_string(sandbox.path("le run").join(output)).unwrap().contains("hello from 1 of 2"));
    assert!(sandbox.tree("bon répertoire").is_empty() && sandbox.tree("mauvais répertoire").is_empty());
}

#[test]
fn a_healthy_fortran_program_has_no_finding_with_more_ranks_than_cores() {
    let sandbox = Sandbox::untuned();
    sandbox.compile("mpifort.openmpi", "hello.f90", "hello", &[]);
    sandbox.dir("a");
    let ranks = std::thread::available_parallelism().unwrap().get().min(16) + 1;
    let report =
        sandbox.launchprobe(&format!("run --at a=a -n {ranks} --trials 1 --format json -- ./hello")).exits(0).json();
    assert_eq!((&report["verdict"], &report["findings"]), (&json!("healthy"), &json!([])));
    assert!(
        cells(&report)
            .iter()
            .all(|cell| cell["outcomes"] == json!({"pass": 1}) && cell["factors"]["workload"] == "program")
    );
}

#[test]
fn runs_as_whoever_runs_the_tests_even_root() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.command_as_caller(sandbox.bin("launchprobe"));
    command.args("run --at here=. -n 2 --trials 1 --no-in-place".split(' '));
    Sandbox::finish(command).exits(0).prints("No failure");
}

#[test]
fn an_mpich_program_gets_hydra_and_its_abort_is_a_failure() {
    let sandbox = Sandbox::new();
    sandbox.compile("mpicc.mpich", "picky.c", "picky", &[]);
    let run = sandbox.launchprobe("run -n 2 --try BAD=1 --trials 2 --format json -- ./picky abort env=BAD");
    let report = run.exits(1).warns("Launcher: hydra").json();
    assert_eq!(
        (&report["cells"][0]["outcomes"], &report["cells"][1]["outcomes"]),
        (&json!({"pass": 2}), &json!({"failed": 2}))
    );
}

#[test]
fn crosses_the_factors_and_names_only_the_one_that_matters() {
    let sandbox = Sandbox::new();
    sandbox.script("app", "#!/bin/sh\n[ -z \"$WRAPPED\" ]\n");
    let run =
        sandbox.launchprobe("run --launcher local -n 2,4 --try 'K=V' --wrap 'env WRAPPED=1' --format json -- ./app");
    let report = run.exits(1).json();
    assert_eq!(cells(&report).len(), 8);
    let last = json!({"location": "in-place", "cache": "cold", "ranks": 4, "env": "K=V", "wrap": "env WRAPPED=1", "workload": "program"});
    assert_eq!(report["cells"][7]["factors"], last);
    assert_eq!(failure_findings(&report), [&json!({"wrap": ["env WRAPPED=1"]})]);
}

#[test]
fn tells_the_outcomes_apart() {
    let sandbox = Sandbox::new();
    let app = "#!/bin/sh\ncase $HOW in\nexit) exit 3 ;;\nsegv) kill -SEGV $$ ;;\nhang) exec sleep 600 ;;\n\
               crawl) while date +%s%N; do sleep 0.1; done ;;\nesac\n";
    sandbox.script("app", app);
    let outcomes = |options: &str| -> Vec<_> {
        let run =
            sandbox.launchprobe(&format!("run --launcher local -n 2 {options} --trials 1 --format json -- ./app"));
        cells(&run.exits(1).json()).iter().map(|cell| cell["outcomes"].clone()).collect()
    };
    let once = |outcome: &str| json!({outcome: 1});
    assert_eq!(outcomes("--try HOW=exit --try HOW=segv"), ["pass", "failed", "crashed"].map(once));
    // Only what never ends gets a short deadline.
    let endless = "--only --try HOW=hang --try HOW=crawl --timeout 6s --no-discover --no-trace";
    assert_eq!(outcomes(endless), ["hung", "timed-out"].map(once));
}

#[test]
fn a_program_that_cannot_be_executed_is_not_started() {
    let sandbox = Sandbox::new();
    sandbox.script("app", "#!/no/such/interpreter\n");
    let run = sandbox.launchprobe("run --launcher local -n 2 --cache warm,cold --trials 1 -- ./app");
    run.exits(1).prints("Does not start").prints("cannot execute");
}

#[test]
fn a_failure_of_the_first_launch_alone_is_not_called_healthy() {
    let sandbox = Sandbox::new();
    sandbox.script("app", "#!/bin/sh\n! mkdir ran-before 2>/dev/null\n");
    let report =
        sandbox.launchprobe("run --launcher local -n 1 --try K=V --trials 2 --format json -- ./app").exits(1).json();
    assert_eq!(report["verdict"], "inconclusive");
    assert!(report["summary"][0].as_str().unwrap().contains("first-run fault"), "{report}");
    assert!(cells(&report).iter().all(|cell| cell["failures"] == 0));
}

#[test]
fn every_round_has_every_cell_in_an_order_that_the_seed_decides() {
    let sandbox = Sandbox::new();
    for (out, seed) in [("first", 1), ("again", 1), ("other", 2)] {
        sandbox
            .launchprobe(&format!(
                "run --launcher local -n 1,2,3,4 --cache warm --trials 4 --seed {seed} --out {out} -- true"
            ))
            .exits(0);
    }
    let first = order(&sandbox, "first");
    assert_eq!(first, order(&sandbox, "again"));
    assert_ne!(first, order(&sandbox, "other"));
    let mut sorted = first.clone();
    sorted.sort_unstable();
    assert_ne!(first, sorted);
    assert_eq!(sorted, (1..=4).flat_map(|round| (0..4).map(move |cell| (round, cell))).collect::<Vec<_>>());
}

#[test]
fn a_flood_of_output_is_stored_as_its_head_and_tail() {
    let sandbox = Sandbox::new();
    let flood = "seq -f %099g 20000";
    sandbox
        .launchprobe(&format!("run --launcher local -n 1 --try K=V --trials 1 --no-discover --out run -- {flood}"))
        .exits(0);
    let output = std::fs::read_to_string(sandbox.path("run/output/0001.log")).unwrap();
    assert!(output.starts_with(&format!("{:099}\n{:099}\n", 1, 2)) && output.ends_with(&format!("\n{:099}\n", 20_000)));
    assert!(output.contains("bytes left out"));
    assert!(output.len() < 600_000);
}

#[test]
fn shows_a_progress_bar_only_on_a_terminal() {
    let sandbox = Sandbox::new();
    let args = "run --launcher local -n 1 --try K=V --trials 2 -- sleep 0.2";
    let on_terminal =
        sandbox.shell(&format!("TERM=xterm script -qec 'stty cols 80 rows 24; launchprobe {args}' /dev/null"));
    on_terminal.exits(0).prints("/4 trials");
    let piped = sandbox.launchprobe(args).exits(0);
    assert!(!piped.stderr.contains(['\x1b', '\r']), "{piped}");
}

#[test]
fn a_fresh_cache_does_not_take_a_locations_blame() {
    let sandbox = Sandbox::new();
    sandbox.script("app", "#!/bin/sh\ncase $0 in */bad/*) exit 3 ;; esac\n");
    sandbox.dir("bad");
    let run = sandbox.launchprobe("run --launcher local -n 1 --at bad --cache fresh --format json -- ./app");
    let report =
        run.exits(1).prints("On the original's filesystem, nothing is copied, so fresh trials ran cold").json();
    assert_eq!(failure_findings(&report), [&json!({"location": ["bad"]})]);
}

#[test]
fn a_cure_that_is_run_alone_is_healthy_though_discovery_fails_without_it() {
    let sandbox = Sandbox::new();
    sandbox.launchprobe("run --launcher local -n 1 --only --try FIX=1 --trials 2 -- printenv FIX").exits(0);
}

#[test]
fn the_line_of_pass_on_does_not_hide_a_rank_that_has_failed() {
    let sandbox = Sandbox::new();
    // Rank 0 outlives the launcher's signal, and prints the line only once that has come.
    let app = "#!/bin/sh\nif [ \"$LAUNCHPROBE_LOCAL_RANK\" = 1 ]; then until [ -e ready ]; do sleep 0.1; done; exit 3; fi\n\
               trap 'sleep 0.5; echo started; exit' TERM\ntouch ready\nwhile :; do sleep 0.1; done\n";
    sandbox.script("app", app);
    let run = "run --launcher local -n 2 --only --cache warm --trials 1 --no-discover --pass-on started -- ./app";
    sandbox.launchprobe(run).exits(1).prints("exit code 3");
}
