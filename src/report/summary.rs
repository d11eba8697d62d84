//! A run, worked out for its reports. Serialises as the JSON report.

use std::collections::BTreeSet;

use serde::Serialize;

use super::cell::{CellReport, cell_report};
use super::sections::{caveats, compile_caches};
use super::suspects::{CauseSummary, causes};
use crate::analysis::first_run::{self, FirstRun};
use crate::analysis::startup::Overview;
use crate::analysis::{self, Failure, Finding, Origin, Question, Slowdown, Verdict};
use crate::journal::FORMAT;
use crate::journal::controls::{CopyControl, NodeControl};
use crate::journal::launches::Launches;
use crate::journal::plan::{RunKind, Software, System};
use crate::journal::run::{CheckedLocation, CutShort, Discovery, Ending, Resumed, Retired, Run};
use crate::model::compile_cache::CompileCache;
use crate::model::factor::{Cell, Factor, Level};
use crate::model::text::OsText;
use crate::model::trial::Trial;

/// What every format shows.
#[derive(Debug, Serialize)]
pub struct Summary<'a> {
    /// The version of this JSON.
    pub format: u32,
    pub verdict: Verdict,
    /// The verdict in sentences.
    pub summary: Vec<String>,
    pub findings: Vec<Finding>,
    pub questions: Vec<Question>,
    /// The node on which failures begin.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
    /// What the output and the peer-access checks point to, the most likely first.
    pub causes: Vec<CauseSummary>,
    /// For `firstrun`: its boots, its cures, and what changed on the nodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_run: Option<FirstRun>,
    pub cells: Vec<CellReport<'a>>,
    /// The first failed trial of each cell and outcome.
    pub failed_trials: Vec<&'a Trial>,
    /// The caches of kernels and extensions that the program compiles as it runs.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub compile_caches: Vec<&'a CompileCache>,
    pub startup: Option<Overview<'a>>,
    /// What limits or qualifies the result.
    pub warnings: Vec<String>,
    /// The locations, as the nodes saw them.
    pub locations: Vec<&'a CheckedLocation>,
    /// The locations that could not be used.
    pub retired: &'a [Retired],
    /// The launches that count toward no cell.
    pub discovery: &'a [Discovery],
    /// The controls that told locations from the copies there.
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub copy_controls: &'a [CopyControl],
    /// The control that tested the nodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_control: Option<&'a NodeControl>,
    /// Every launch of the program.
    pub launches: &'a Launches,
    /// The launch during which the run's time ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cut_short: Option<&'a CutShort>,
    /// Each use of `--resume`.
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub resumed: &'a [Resumed],
    /// Each variant's program, launcher and MPI.
    pub software: &'a [Software],
    pub system: &'a System,
    pub started: &'a str,
    /// `None` if the run was killed, or is still going.
    pub ending: Option<&'a Ending>,
    /// The seed that shuffled the rounds.
    pub seed: Option<u64>,
    /// The run's directory.
    pub run: &'a OsText,
    /// Whether a trial, a discovery launch or a location failed.
    #[serde(skip)]
    pub saw_failure: bool,
    #[serde(skip)]
    pub source: &'a Run,
}

impl<'a> Summary<'a> {
    pub(crate) fn failures(&self) -> impl Iterator<Item = &Failure> {
        self.findings.iter().filter_map(|one| if let Finding::Failure(failure) = one { Some(failure) } else { None })
    }

    /// The largest first.
    pub(crate) fn slowdowns(&self) -> impl Iterator<Item = &Slowdown> {
        self.findings.iter().filter_map(|one| if let Finding::Slowdown(slow) = one { Some(slow) } else { None })
    }

    /// How many times as long a cell takes, if it was found slow.
    pub(crate) fn slowness(&self, cell: &Cell) -> Option<f64> {
        self.slowdowns().find(|slow| slow.node.is_none() && analysis::covers(&slow.when, cell)).map(|slow| slow.ratio)
    }

    pub(crate) fn startup_s(&self, cell: &Cell) -> Option<f64> {
        self.startup.as_ref()?.cells.iter().find(|one| one.factors == cell)?.startup_s
    }

    /// The cause to act on.
    pub(crate) fn likely_cause(&self) -> Option<&CauseSummary> {
        self.causes.first().filter(|cause| !cause.incidental && cause.failed_trials > 0)
    }

    /// A variant's MPI, unless the ranks were seen to do without.
    pub(crate) fn mpi_of(&self, software: &'a Software) -> Option<&'a str> {
        software.mpi.as_deref().filter(|_| !self.source.trials.iter().any(|trial| trial.seen.without_mpi))
    }

    pub fn of(run: &'a Run) -> Self {
        let (mut analysis, first_run) = if run.kind() == RunKind::FirstRun {
            let (analysis, first_run) =
                first_run::analyse(&run.plan.cells, &run.trials, run.boot.as_ref(), &run.gathered);
            (analysis, Some(first_run))
        } else {
            (analysis::analyse(&run.plan.cells, &run.trials), None)
        };
        let of_controls = analysis.apply_controls(run);
        let kind = |(name, location): (&String, &CheckedLocation)| {
            Some((name.clone(), location.filesystem.as_ref()?.kind.clone()))
        };
        let mut sentences = match &first_run {
            Some(first_run) => first_run.sentences.clone(),
            None => analysis.sentences(&run.locations.iter().filter_map(kind).collect()),
        };
        let after_failures = analysis.failures().count().min(sentences.len());
        sentences.splice(after_failures..after_failures, of_controls);
        let left_state = caveats::left_state(run);
        let mut causes = causes(&run.plan.cells, &run.trials);
        // A race needs two ranks, and would not spare the first launch.
        let has_one_rank = run.plan.cells.iter().all(|cell| cell.get(&Factor::Ranks) == Some(&Level::Count(1)));
        causes.retain(|cause| cause.id != "cache-race" || !has_one_rank && left_state.is_none());
        sentences.splice(0..0, left_state);
        let mut by_cell = vec![Vec::new(); run.plan.cells.len()];
        for trial in &run.trials {
            by_cell.get_mut(trial.cell).into_iter().for_each(|trials| trials.push(trial));
        }
        let cells: Vec<_> =
            analysis.cells.into_iter().zip(&by_cell).map(|(cell, trials)| cell_report(run, cell, trials)).collect();

        let mut doubts = caveats::doubts(run, &cells);
        let saw_failure = !doubts.is_empty() || run.trials.iter().any(|trial| trial.outcome.is_failure());
        doubts.extend(caveats::untested(run, &cells));
        let verdict = if analysis.verdict == Verdict::Healthy && !doubts.is_empty() {
            Verdict::Inconclusive
        } else {
            analysis.verdict
        };
        // "No failure" must not be the first thing read where it is not the whole truth.
        let at = if verdict == analysis.verdict { sentences.len() } else { 0 };
        sentences.splice(at..at, doubts);
        sentences.extend(caveats::qualifications(run));

        let slow = analysis.findings.iter().find_map(|finding| match finding {
            Finding::Slowdown(slowdown) => Some(&slowdown.when),
            Finding::Failure(_) => None,
        });
        let startup = Overview::about(slow, &run.plan.cells, &run.trials);
        let of_startup = startup.iter().flat_map(|it| &it.notes).map(ToString::to_string);
        let notes: Vec<String> = compile_caches::notes(run).into_iter().chain(of_startup).collect();

        let mut shown = BTreeSet::new();
        let failed = run.trials.iter().filter(|trial| trial.outcome.is_failure());
        Self {
            format: FORMAT,
            verdict,
            summary: sentences,
            findings: analysis.findings,
            questions: analysis.questions,
            origin: analysis.origin,
            first_run,
            causes,
            failed_trials: failed.filter(|trial| shown.insert((trial.cell, trial.outcome))).collect(),
            warnings: caveats::warnings(run, &cells).into_iter().chain(notes).collect(),
            compile_caches: compile_caches::used(run),
            startup,
            cells,
            locations: run.locations.values().collect(),
            retired: &run.retired,
            discovery: &run.discoveries,
            copy_controls: &run.copy_controls,
            node_control: run.node_control.as_ref(),
            launches: &run.launches,
            cut_short: run.cut_short.as_ref(),
            resumed: &run.resumed,
            saw_failure,
            software: &run.plan.software,
            system: &run.plan.system,
            started: &run.plan.started,
            ending: run.ending.as_ref(),
            seed: run.plan.settings.rounds.seed,
            run: &run.plan.dir,
            source: run,
        }
    }
}
