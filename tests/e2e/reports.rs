//! `launchprobe report`: what each command stores, in every format; rerun lines; comparisons.

use serde_json::json;

use crate::support::Sandbox;

/// Fails where FAULT is set, with a line that would be markup in every format.
const APP: &str = "#!/bin/sh\n[ -z \"$FAULT\" ] && exit\n\
                   echo '=error: <script>x</script> ``` | [a](http://b) *c*' >&2\nprintf %s \"$FAULT $1\" >seen\nexit 3\n";
const LEVEL: &str = "FAULT='$(touch pwned) <b>|`id`'";

fn failing_run() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.script("app", APP);
    sandbox.dir("a");
    let mut command = sandbox.launchprobe_command("run --launcher local -n 1 --trials 3 --no-in-place --out run --yes");
    command.args(["--at", "@<i>*a*=a", "--try", LEVEL, "--", "./app", "it's; a word"]);
    Sandbox::finish(command).exits(1);
    sandbox
}

#[test]
fn markdown_keeps_logs_paths_and_labels_as_text() {
    let sandbox = failing_run();
    let both = "launchprobe report run --format markdown; launchprobe report run --format markdown --details";
    let parsed = sandbox.shell(&format!("({both}) | cmark-gfm --unsafe -e table -e autolink -e strikethrough"));
    let parsed = parsed.exits(0).prints("<table>").prints("<td>@&lt;i&gt;*a*</td>");
    let parsed = parsed.prints("<td>FAULT='$(touch pwned) &lt;b&gt;|`id`'</td>");
    let parsed = parsed.prints("=error: &lt;script&gt;x&lt;/script&gt; ``` | [a](http://b) *c*");
    for markup in ["<script", "<b>", "<i>", "<em>", "<a ", "<code>id"] {
        assert!(!parsed.stdout.contains(markup), "{markup}: {parsed}");
    }
}

#[test]
fn csv_has_a_row_a_trial_and_no_formula() {
    let sandbox = failing_run();
    sandbox.launchprobe("report run --out trials.csv").exits(0);
    let rows: Vec<std::collections::HashMap<String, String>> =
        csv::Reader::from_path(sandbox.path("trials.csv")).unwrap().deserialize().map(Result::unwrap).collect();
    assert_eq!(rows.len(), 6);
    for row in &rows {
        assert!(!row.values().any(|field| field.starts_with(['=', '+', '-', '@'])), "{row:?}");
        assert_eq!((&*row["location"], &*row["ranks"]), ("'@<i>*a*", "1"));
        assert!(row["wall_s"].parse::<f64>().unwrap() > 0.0);
        assert_eq!(row["failed"] == "1", row["env"] == LEVEL);
        assert_eq!(row["failed"] == "1", row["error"].starts_with("'=error"), "{row:?}");
    }
}

#[test]
fn the_rerun_line_launches_the_failed_cell_and_no_other_from_anywhere() {
    let sandbox = failing_run();
    let report = sandbox.launchprobe("report run --details").exits(0).prints(r"Program: ./app 'it'\''s; a word'");
    let line = report.stdout.lines().find_map(|line| line.trim().strip_prefix("Rerun: ")).unwrap();
    std::fs::remove_file(sandbox.path("seen")).unwrap();
    sandbox.shell(&format!("cd / && {line}")).exits(1);

    assert_eq!(std::fs::read_to_string(sandbox.path("seen")).unwrap(), "$(touch pwned) <b>|`id` it's; a word");
    assert!(!sandbox.path("pwned").exists());
    let again = sandbox.shell("launchprobe report launchprobe-runs/* --format json").exits(0).json();
    let first = sandbox.launchprobe("report run --format json").json();
    assert_eq!(again["cells"].as_array().unwrap().len(), 1);
    assert_eq!(
        (&again["cells"][0]["factors"], &again["cells"][0]["failures"]),
        (&first["cells"][1]["factors"], &json!(1))
    );
}

#[test]
fn first_runs_and_searches_are_rendered_in_every_format() {
    let sandbox = failing_run();
    for (args, dir, trials) in [
        ("firstrun --launcher local -n 1 --try FAULT=1 --out first -- ./app", "first", "first"),
        ("narrow run --for ranks --yes", "run/narrow-ranks", "1 rank"),
    ] {
        let printed = sandbox.launchprobe(args).stdout;
        let report = |format| sandbox.launchprobe(&format!("report {dir} --format {format}")).exits(0);
        assert_eq!(report("text").stdout, printed);
        let opening =
            report("json").json()["summary"][0].as_str().unwrap().split([':', '.']).next().unwrap().to_owned();
        report("html").prints(&format!("<h1>{opening}"));
        report("markdown").prints(&format!("**{opening}"));
        report("csv").prints(trials).prints(",failed,1,");
        sandbox.launchprobe(&format!("report {dir} --bundle --anonymize")).exits(0);
    }
    let line = sandbox.shell("launchprobe report first --details | sed -n 's/^ *Rerun: //p' | head -1").stdout;
    assert!(line.contains("launchprobe firstrun"), "{line}");
    sandbox.shell(&line).exits(1);
    sandbox.launchprobe("run --resume first").exits(2).warns("cannot be resumed");

    let search = sandbox.launchprobe("report run/narrow-ranks --format html").prints("What was tried");
    search.prints("<div class=\"label\">1 rank").prints("<h2>Failed trials</h2>");
    sandbox.launchprobe("report run/narrow-ranks run/narrow-ranks").exits(0).prints("B found the same answer as A.");
    sandbox.launchprobe("report run run/narrow-ranks").exits(0).prints("A was stored by run and B by narrow");
}

#[test]
fn what_doctor_stored_is_rendered_compared_and_packed() {
    let sandbox = Sandbox::new();
    let doctor = "doctor --launcher local -n 2 --try API_TOKEN=in-try-1234";
    sandbox.launchprobe(&format!("{doctor} --out before")).exits(0);
    let printed = sandbox.shell(&format!(
        "UCX_TLS=tcp bwrap --dev-bind / / --unshare-net --unshare-uts --hostname quokka07 launchprobe {doctor} --at '<b>=missing' --out after"
    ));
    let printed = printed.exits(1).prints("quokka07");
    let report = |args: &str| sandbox.launchprobe(&format!("report {args}")).exits(0);
    assert_eq!(report("after").stdout, printed.stdout);
    report("after --format html").prints("<h1>1 check failed").prints("<td>cma-denied</td>");
    report("after --format markdown").prints("**1 check failed").prints("| ok | cma-denied |");
    report("after --format csv").prints(",location,fail,quokka07,").prints(",cma-denied,ok,");

    let compared = report("before after").prints("Checked in only one of A and B: location");
    compared.prints("location skipped fail").prints("UCX_TLS A: (none) B: tcp");
    let packed = sandbox.shell("tar xzvOf \"$(launchprobe report --bundle --anonymize before after)\"").exits(0);
    let packed = packed.prints("2 ranks on host").warns("B/checks.csv");
    assert!(!packed.stdout.contains("quokka") && !packed.stdout.contains("in-try-1234"));

    sandbox.launchprobe("run --launcher local -n 1 --only --trials 1 --no-discover --out run -- true").exits(0);
    sandbox.launchprobe("report run after --format csv").exits(2).warns("a CSV file of each");
    report("run after --bundle");
    sandbox.launchprobe(&format!("{doctor} --out before")).exits(2).warns("is not empty");
}

#[test]
fn tables_of_operations_are_not_called_failed_trials() {
    let sandbox = Sandbox::new();
    let journal = include_str!("../runs/format-1/journal.jsonl");
    sandbox.write("run/journal.jsonl", journal.replacen("\"workload\":[]", "\"workload\":[\"gather\"]", 1));
    let page = sandbox.launchprobe("report run --format html").exits(0);
    page.prints("<h2>Failed trials</h2> <details open><summary>Trial").prints("<h2>Operations</h2> <details open>");
}

#[test]
fn the_rerun_line_of_a_fresh_trial_in_place_adds_no_location() {
    let sandbox = Sandbox::new();
    sandbox.dir("a");
    sandbox.launchprobe("run --launcher local -n 1 --at a --cache fresh --trials 1 --out run -- false").exits(1);
    let lines = sandbox.launchprobe("report run --format csv").exits(0);
    lines.prints("launchprobe run --only --cache cold").prints("launchprobe run --at a --only --cache fresh");
}

#[test]
fn a_run_that_was_moved_is_reported_where_it_is() {
    let sandbox = failing_run();
    sandbox
        .shell("mv run moved && launchprobe report moved --details")
        .exits(0)
        .prints("Output: moved/output/")
        .prints("Run: moved");
    sandbox.launchprobe("run --resume moved --details --yes").exits(1).prints("Run: moved");
}

#[test]
fn two_runs_are_compared_by_results_mounts_modules_and_environment() {
    let sandbox = Sandbox::new();
    sandbox.script("app", APP);
    sandbox.dir("a");
    let run = "launchprobe run --launcher local -n 1 --trials 4 --at a=a --no-in-place --no-discover --yes";
    sandbox.shell(&format!(
        "LOADEDMODULES=gcc/12:ucx/1.14 SLURM_JOB_NAME=one {run} --out before -- ./app
         LOADEDMODULES=gcc/12:ucx/1.17 SLURM_JOB_NAME=two FAULT=1 PATH=/new/bin:$PATH \
         bwrap --dev-bind / / --tmpfs \"$PWD/a\" {run} --out after -- ./app"
    ));
    let text = sandbox.launchprobe("report before after").exits(0);
    let text = text
        .prints("B fails more often than A: 4 of 4 against 0 of 4")
        .prints("Changed: mounts; modules; environment.");
    text.prints("ucx A: ucx/1.14 B: ucx/1.17").prints("B: also has /new/bin").prints("B: tmpfs from");

    let report = sandbox.launchprobe("report before after --format json").exits(0).json();
    let changes: Vec<_> = report["changes"].as_array().unwrap().iter().map(|change| &change["name"]).collect();
    assert_eq!(changes, ["a", "ucx", "FAULT", "PATH"]);
    assert_eq!(report["changes"][2]["values"], json!([null, "1"]));
    sandbox.launchprobe("report before after --format html").exits(0).prints("<h2>Changes in modules</h2>");
    sandbox.launchprobe("report before after --format markdown").exits(0).prints("### Changes in modules");
    assert_eq!(sandbox.launchprobe("report before after --format csv").exits(0).stdout.lines().count(), 9);
    sandbox
        .launchprobe("report before before")
        .exits(0)
        .prints("Neither B nor A failed")
        .prints("Not comparable: MPI.");

    // The MPIs and the kernel are written into the journal, since one machine has one kernel.
    sandbox.shell(
        r#"mkdir old new; sed 's/"mpi":null/"mpi":"MPICH 4"/' before/journal.jsonl >old/journal.jsonl
           sed 's/"kernel":"[^"]*"/"kernel":"9.1"/; s/MPICH 4/MPICH 5/' old/journal.jsonl >new/journal.jsonl"#,
    );
    let text = sandbox.launchprobe("report old new").exits(0).prints("Changed: MPI; kernel and system.");
    text.prints("B: 9.1").prints("B: MPICH 5");
}
