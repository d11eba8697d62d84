//! What a journal holds, which depends on the command that stored it.

use anyhow::Result;

use super::formats::page::Page;
use super::sections::{doctor, narrow, narrow_words, run, stacks};
use super::summary::Summary;
use crate::journal::plan::RunKind;
use crate::journal::run::Run;
use crate::journal::search::Goal;
use crate::model::doctor_report::DoctorReport;

/// What one report is of.
#[derive(Debug)]
pub(crate) enum Subject<'a> {
    /// The trials of `run` or `firstrun`.
    Run(Box<Summary<'a>>),
    /// A search by `narrow`.
    Search(&'a Run, &'a Goal),
    /// `doctor`'s checks.
    Doctor(&'a Run, &'a DoctorReport),
    /// The snapshots of `watch` or `stacks`.
    Watch(&'a Run),
}

impl<'a> Subject<'a> {
    pub fn of(run: &'a Run) -> Self {
        match (run.kind(), &run.checkup, &run.search.goal) {
            (RunKind::Doctor, Some(checkup), _) => Self::Doctor(run, checkup),
            (RunKind::Narrow, _, Some(goal)) => Self::Search(run, goal),
            (RunKind::Watch, ..) => Self::Watch(run),
            // So is a doctor's run or a search that was killed before it stored anything.
            _ => Self::Run(Box::new(Summary::of(run))),
        }
    }

    pub fn source(&self) -> &'a Run {
        match self {
            Self::Run(summary) => summary.source,
            Self::Search(run, _) | Self::Doctor(run, _) | Self::Watch(run) => run,
        }
    }

    /// The command that stored it.
    pub fn command(&self) -> &'static str {
        match self {
            Self::Run(summary) if summary.first_run.is_some() => "firstrun",
            Self::Run(_) => "run",
            Self::Search(..) => "narrow",
            Self::Doctor(..) => "doctor",
            Self::Watch(run) if run.plan.settings.program.argv.is_empty() => "stacks",
            Self::Watch(_) => "watch",
        }
    }

    /// What came of it.
    pub fn sentences(&self) -> Vec<String> {
        match self {
            Self::Run(summary) => summary.summary.clone(),
            Self::Search(run, goal) => narrow_words::sentences(run, goal),
            Self::Doctor(_, checkup) => doctor::sentences(checkup),
            Self::Watch(run) => stacks::sentences(run),
        }
    }

    /// What its command prints as JSON.
    pub fn json(&self) -> Result<String> {
        Ok(match self {
            Self::Run(summary) => serde_json::to_string_pretty(summary),
            Self::Search(run, goal) => serde_json::to_string_pretty(&narrow::json(run, goal)),
            Self::Doctor(_, checkup) => serde_json::to_string_pretty(checkup),
            Self::Watch(run) => serde_json::to_string_pretty(&stacks::json(run)),
        }?)
    }

    /// What its command prints as text.
    pub fn write(&self, page: &mut Page) {
        match self {
            Self::Run(summary) => run::write(page, summary),
            Self::Search(run, goal) => narrow::write(page, run, goal),
            Self::Doctor(_, checkup) => doctor::write(page, checkup),
            Self::Watch(run) => stacks::write(page, run),
        }
    }
}
