//! Runs side by side: their results, and what changed between them.

mod changes;
mod checks;
mod regression;
mod results;

pub(crate) use regression::{Change, regression};

use serde::Serialize;

use super::formats::page::Page;
use super::sections::narrow;
use super::subject::Subject;
use crate::analysis::Verdict;
use crate::journal::FORMAT;
use crate::journal::run::Run;
use crate::journal::search::Goal;
use crate::model::text::OsText;

/// Each run has a letter.
pub const MOST_RUNS: usize = 26;

/// What every format shows. Serialises as the JSON report, where each list of values has one value a run.
#[derive(Debug, Serialize)]
pub struct Comparison<'a> {
    format: u32,
    summary: Vec<String>,
    runs: Vec<Outline<'a>>,
    cells: Vec<results::Row<'a>>,
    checks: Vec<checks::Row<'a>>,
    changes: Vec<changes::Change>,
    /// The topics that some run did not record.
    unknown: Vec<changes::Topic>,
}

#[derive(Debug, Serialize)]
struct Outline<'a> {
    name: char,
    run: &'a OsText,
    started: &'a str,
    command: &'static str,
    /// `None` except for `run` and `firstrun`.
    verdict: Option<Verdict>,
    summary: Vec<String>,
    causes: Vec<&'a str>,
}

impl<'a> Outline<'a> {
    fn of(subject: &'a Subject, name: char) -> Self {
        let summary = if let Subject::Run(summary) = subject { Some(summary) } else { None };
        Self {
            name,
            run: &subject.source().plan.dir,
            started: &subject.source().plan.started,
            command: subject.command(),
            verdict: summary.map(|summary| summary.verdict),
            summary: subject.sentences(),
            causes: summary.iter().flat_map(|summary| &summary.causes).map(|cause| cause.id.as_str()).collect(),
        }
    }
}

impl<'a> Comparison<'a> {
    /// Compares each later run with the first.
    pub fn of(runs: &'a [Subject<'a>]) -> Self {
        let (cells, checks) = (results::rows(runs), checks::rows(runs));
        let (changes, unknown) = changes::between(&runs.iter().map(Subject::source).collect::<Vec<_>>());
        let against_first = |(run, name): (usize, char)| match (&runs[0], &runs[run]) {
            (Subject::Run(_), Subject::Run(_)) => results::sentences(&cells, run, name),
            (Subject::Doctor(..), Subject::Doctor(..)) => checks::sentences(&checks, run, name),
            (Subject::Search(first, a), Subject::Search(later, b)) => vec![searches((first, a), (later, b), name)],
            (Subject::Watch(_), Subject::Watch(_)) => {
                vec![format!("A and {name} are single launches, so only their surroundings are compared.")]
            }
            (first, later) => vec![format!(
                "A was stored by {} and {name} by {}, so their results cannot be compared.",
                first.command(),
                later.command()
            )],
        };
        let later = (1..runs.len()).zip('B'..).flat_map(against_first);
        Self {
            format: FORMAT,
            summary: later.chain(changes::sentences(&changes, &unknown)).collect(),
            runs: runs.iter().zip('A'..).map(|(run, name)| Outline::of(run, name)).collect(),
            cells,
            checks,
            changes,
            unknown,
        }
    }

    /// Writes the overall verdict, each run's verdict, the cells or checks, then the changes.
    pub fn write(&self, page: &mut Page) {
        self.summary.iter().for_each(|sentence| page.prose(0, sentence));
        for run in &self.runs {
            page.heading(&format!("{}: {}, started by {} at {}", run.name, run.run, run.command, run.started));
            run.summary.iter().for_each(|sentence| page.prose(1, sentence));
            if let Some(cause) = run.causes.first() {
                page.prose(1, &format!("Its output points to {cause}."));
            }
        }
        results::write(page, &self.cells, self.runs.len());
        checks::write(page, &self.checks, self.runs.len());
        changes::write(page, &self.changes);
    }
}

/// Searches choose their trials as they go, so only their answers can be compared.
fn searches((first, a): (&Run, &Goal), (later, b): (&Run, &Goal), name: char) -> String {
    match (narrow::answer(first), narrow::answer(later)) {
        _ if a.target != b.target => {
            format!("A searched for {} and {name} for {}, so their answers cannot be compared.", a.target, b.target)
        }
        (None, None) => format!("Neither {name} nor A found an answer."),
        (None, Some(_)) => format!("{name} found an answer, and A did not."),
        (Some(_), None) => format!("A found an answer, and {name} did not."),
        (one, other) if one == other => format!("{name} found the same answer as A."),
        _ => format!("{name} found another answer than A."),
    }
}
