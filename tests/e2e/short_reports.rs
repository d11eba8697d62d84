//! The report that fits a screen, the ticket, and what operators use: JUnit, `--check` and ReFrame.

use crate::support::{Finished, Sandbox};

const RUN: &str = "launchprobe run --launcher local -n 2 --trials 5";

/// Python that fails, or is slow, when its copy is on `bad`.
fn sandbox(on_bad: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    ["bad", "good"].iter().for_each(|dir| drop(sandbox.dir(dir)));
    sandbox
        .write("src/app.py", format!("import sys, time\nif '/bad/' in __file__: {on_bad}\nprint('from', __file__)\n"));
    sandbox
}

/// The commands under "What to do".
fn commands(report: &Finished) -> Vec<&str> {
    let lines = report.stdout.lines().skip_while(|line| *line != "What to do");
    lines.filter_map(|line| line.strip_prefix("    ")).collect()
}

#[track_caller]
fn fits_a_screen(report: &Finished) {
    let rows: usize = report.stdout.lines().map(|line| line.chars().count().div_ceil(120).max(1)).sum();
    assert!(rows <= 30, "{rows} rows: {report}");
    let words: Vec<_> = report.stdout.split([' ', '\n', '.', ',']).collect();
    assert!(
        !["cell", "cells", "in-place", "main", "storm", "leaks"].iter().any(|word| words.contains(word)),
        "{report}"
    );
}

#[test]
fn a_failure_of_six_set_ups_fits_a_screen_and_its_ticket_takes_in_the_search() {
    let sandbox = sandbox("sys.exit('fatal: the mesh <b>is</b> missing')");
    let line = format!(
        "SLURM_JOB_NAME=x {RUN} --at bad --at good --cache cold,warm --out run -- /usr/bin/python3 -S src/app.py"
    );
    let report = sandbox.shell(&line).exits(1).prints("| fatal: the mesh <b>is</b> missing");
    fits_a_screen(&report);
    assert!(report.stdout.starts_with("Fails only when installed on bad"), "{report}");
    assert_eq!(sandbox.launchprobe("report run").stdout, report.stdout);
    sandbox.launchprobe("report run --details").prints("Start-up in detail").prints("Rerun:");
    commands(&report).into_iter().for_each(|command| drop(sandbox.shell(command).exits(0)));

    let ticket = sandbox.launchprobe("report run --format markdown");
    let ticket = ticket
        .prints("From narrow --for files: It takes one file")
        .prints("### How to repeat it")
        .prints("- Started: 20");
    let html = sandbox.shell("launchprobe report run --format markdown | cmark-gfm --unsafe -e table").stdout;
    let folded = html.split_once("<details>").unwrap().1;
    assert!(folded.contains("<table>") && html.matches("<table>").count() == 1 && !html.contains("<b>"), "{html}");
    let repeat = ticket.stdout.lines().find(|line| line.contains("launchprobe run")).unwrap();
    sandbox.shell(repeat).exits(1).prints("the mesh");
}

#[test]
fn slowness_leads_and_its_lines_start_the_program_from_a_copy() {
    let sandbox = sandbox("time.sleep(3)");
    let line =
        format!("{RUN} --at bad --at good --no-in-place --cache warm --out run -- /usr/bin/python3 -S src/app.py");
    let report = sandbox.shell(&line).exits(0).prints("would repay");
    fits_a_screen(&report);
    assert!(report.stdout.starts_with("Slower when installed on bad"), "{report}");
    let from = format!("from {}/launchprobe-", sandbox.path("good").display());
    sandbox.shell(&commands(&report).join(" &&\n")).exits(0).prints(&from);
    sandbox.launchprobe("report run --details").prints("Start-up in detail (location bad");
    let page = sandbox.launchprobe("report run --format html").prints("<span class=\"badge\">slow</span>").stdout;
    assert_eq!((page.matches("\"track slow\"").count(), page.matches("\"track good\"").count()), (1, 1));
}

#[test]
fn the_programs_own_error_is_quoted_and_not_only_that_of_its_abort() {
    let sandbox = Sandbox::new();
    sandbox.write("app.py", "from mpi4py import MPI\nprint('the grid has 0 points', flush=True)\nimport time; time.sleep(0.5)\nMPI.COMM_WORLD.Abort(3)\n");
    let report = sandbox.launchprobe("run -n 1 --max-launches 1 -- /usr/bin/python3 app.py").exits(1);
    assert!(!report.prints("| the grid has 0 points").stdout.contains("--for ranks"));
}

const PLAN: &str = "--launcher local -n 1 --only --no-discover --cache warm";

fn changing_app(sandbox: &Sandbox) {
    sandbox.script(
        "app",
        "#!/bin/sh\nsleep ${DELAY:-0.5}\n[ -z \"$FAIL\" ] || { printf 'error: <a> & \\001\\n'; exit 1; }\n",
    );
}

#[test]
fn a_check_says_by_its_exit_code_whether_a_run_is_worse_and_junit_has_the_cases() {
    let sandbox = Sandbox::new();
    changing_app(&sandbox);
    let runs = [("old", "", 6), ("slow", "DELAY=4", 6), ("failing", "FAIL=1", 6), ("short", "", 1)];
    let runs = runs.map(|(name, change, trials)| {
        format!("{change} launchprobe run {PLAN} --trials {trials} --out {name} -- ./app &")
    });
    sandbox.shell(&format!("{} launchprobe doctor --launcher local --out checks; wait", runs.join(" ")));
    let check = |runs: &str| sandbox.launchprobe(&format!("report {runs} --check"));
    check("old old").exits(0).prints("not shown to be worse");
    check("slow old").exits(0);
    check("old slow").exits(1).prints("Start-up takes");
    check("old failing").exits(1).prints("6 of 6, against 0 of 6");
    check("old short").exits(2).prints("too few trials");
    check("checks checks").exits(0);
    check("old checks").exits(2);
    check("old").exits(2).warns("compares two runs");

    check("old failing --out all.xml").exits(1).warns("Check: worse");
    sandbox.launchprobe("report checks --format junit --out checks.junit").exits(0);
    let read = "/usr/bin/python3 -c 'import sys, xml.etree.ElementTree as x
for suite in x.parse(sys.argv[1]).getroot(): print(suite.get(\"name\"), len(suite.findall(\"testcase\")) == int(suite.get(\"tests\")), suite.get(\"failures\"), [it.text for it in suite.iter(\"failure\")])'";
    let suites = sandbox.shell(&format!("{read} all.xml; {read} checks.junit")).exits(0);
    suites
        .prints("launchprobe.run True 0 [] launchprobe.run True 1 ['error: <a> &")
        .prints("launchprobe.check True 1")
        .prints("doctor True 0");
}

#[test]
#[ignore = "slow: installs ReFrame"]
fn the_reframe_check_passes_until_something_is_worse() {
    let sandbox = Sandbox::new();
    changing_app(&sandbox);
    sandbox.write("check.py", include_str!("../../env/reframe/launchprobe_check.py"));
    let mut install = std::process::Command::new("sh");
    install
        .args(["-c", "/usr/bin/python3 -m venv venv && venv/bin/pip install --quiet reframe-hpc"])
        .current_dir(sandbox.path(""));
    Finished::from(install.output().unwrap()).exits(0);
    sandbox.shell(&format!("launchprobe run {PLAN} --trials 6 --out baseline -- $PWD/app")).exits(0);
    let reframe =
        |change| sandbox.shell(&format!("{change} venv/bin/reframe -c check.py -S baseline=$PWD/baseline -r"));
    reframe("").exits(0).prints("slowest_startup");
    assert!(sandbox.path("output/generic/default/builtin/LaunchprobeCheck/junit.xml").exists());
    reframe("FAIL=1").exits(1).prints("Check: worse");
}
