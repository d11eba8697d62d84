//! Runs as JUnit XML: a suite for each run, and a test case for each of its set-ups or checks.

use anyhow::Result;
use minijinja::{AutoEscape, Environment, context};
use serde::Serialize;

use crate::model::doctor_report::{Check, Status};
use crate::model::exit;
use crate::model::factor::Cell;
use crate::model::text::printable;
use crate::report::cell::{CellReport, cell_name};
use crate::report::compare::{Change, regression};
use crate::report::subject::Subject;
use crate::report::summary::Summary;

#[derive(Serialize)]
struct Suite {
    name: String,
    timestamp: String,
    hostname: String,
    summary: String,
    cases: Vec<Case>,
}

#[derive(Default, Serialize)]
struct Case {
    name: String,
    seconds: f64,
    /// The kind of failure.
    failure: Option<String>,
    skipped: bool,
    message: String,
    detail: String,
}

/// Several runs get one more suite, which fails where the last is worse than the first.
pub fn render(subjects: &[Subject]) -> Result<String> {
    let mut suites: Vec<_> = subjects.iter().map(|it| suite(it, it.command(), it.sentences(), cases(it))).collect();
    if let [old, .., new] = subjects {
        let (change, sentences) = regression(old.source(), new.source());
        let failure = (change == Change::Worse).then(|| "worse".to_owned());
        let (name, skipped, message) = ("no worse than before".into(), change == Change::Unknown, sentences.join(" "));
        suites.push(suite(new, "check", sentences, vec![Case { name, failure, skipped, message, ..Case::default() }]));
    }
    let mut templates = Environment::new();
    templates.set_trim_blocks(true);
    templates.set_lstrip_blocks(true);
    templates.set_auto_escape_callback(|_| AutoEscape::Html);
    Ok(templates.render_str(include_str!("junit.xml"), context! { suites })? + "\n")
}

fn suite(subject: &Subject, name: &str, sentences: Vec<String>, mut cases: Vec<Case>) -> Suite {
    let plan = &subject.source().plan;
    for text in cases.iter_mut().flat_map(|case| [&mut case.name, &mut case.message, &mut case.detail]) {
        *text = as_xml(text);
    }
    Suite {
        name: format!("launchprobe.{name}"),
        // The schema has no time zone.
        timestamp: as_xml(plan.started.trim_end_matches('Z')),
        hostname: as_xml(&plan.system.host),
        summary: as_xml(&sentences.join("\n")),
        cases,
    }
}

/// XML cannot hold control characters, even as references, nor these two.
fn as_xml(text: &str) -> String {
    text.lines().map(printable).collect::<Vec<_>>().join("\n").replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

fn cases(subject: &Subject) -> Vec<Case> {
    let whole = |name: &str, failure: Option<&str>| Case {
        name: name.into(),
        failure: failure.map(Into::into),
        message: subject.sentences().join(" "),
        ..Case::default()
    };
    match subject {
        Subject::Run(summary) => {
            summary.cells.iter().enumerate().map(|(index, cell)| of_cell(summary, index, cell)).collect()
        }
        Subject::Doctor(_, report) => report.checks.iter().map(of_check).collect(),
        Subject::Search(run, goal) => {
            let has_answer = run.search.result.as_ref().is_some_and(|result| result.is_answer());
            vec![whole(&format!("search for {}", goal.target), (!has_answer).then_some("no-answer"))]
        }
        Subject::Watch(run) => {
            let has_failed = run.watched_exit.as_ref().is_some_and(|exit| exit.status != exit::Status::Code(0));
            let has_suspects = run.snapshots.last().is_some_and(|snapshot| !snapshot.suspects.is_empty());
            vec![whole(
                "the job",
                has_failed.then_some("failed").or((has_suspects && run.watched_exit.is_none()).then_some("hung")),
            )]
        }
    }
}

/// All its levels, so that a case keeps its name when the plan grows.
fn name(cell: &Cell) -> String {
    cell_name(
        cell,
        &cell.iter().filter(|(_, level)| **level != "".into()).map(|(factor, _)| *factor).collect::<Vec<_>>(),
    )
}

fn of_cell(summary: &Summary, index: usize, cell: &CellReport) -> Case {
    let trials = || summary.source.trials.iter().filter(|trial| trial.cell == index);
    let case =
        Case { name: name(&cell.summary.factors), seconds: trials().map(|it| it.wall_s).sum(), ..Case::default() };
    let Some(failed) = trials().find(|trial| trial.outcome.is_failure()) else {
        let untested = (cell.summary.trials == 0).then_some("it had no trial");
        let untested = untested.or(cell.major_leak.then_some("the program did not run from its copy"));
        return Case { skipped: untested.is_some(), message: untested.unwrap_or_default().into(), ..case };
    };
    let how = failed.seen.summary.as_deref().unwrap_or_default();
    let message = format!("{} of {} trials failed: {how}", cell.summary.failures, cell.summary.trials);
    Case { failure: Some(failed.outcome.to_string()), message, detail: failed.seen.errors.join("\n"), ..case }
}

fn of_check(check: &Check) -> Case {
    let lines = check
        .groups
        .iter()
        .map(|group| format!("{}: {}", group.nodes, group.detail).trim_start_matches(": ").to_owned());
    let lines: Vec<_> = lines.chain(check.advice.clone()).collect();
    Case {
        name: check.id.clone(),
        seconds: 0.0,
        failure: (check.status == Status::Fail).then(|| "fail".into()),
        skipped: check.status == Status::Skipped,
        message: lines.first().cloned().unwrap_or_default(),
        detail: lines.join("\n"),
    }
}
