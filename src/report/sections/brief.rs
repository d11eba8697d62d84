//! A run on one screen: the answer, the evidence, one table, and what to do.

use std::cmp::Reverse;

use super::{actions, caveats, narrow_words};
use crate::analysis::covers;
use crate::journal::run::Run;
use crate::model::factor::{Factor, IN_PLACE, varied};
use crate::model::outcome::Outcome;
use crate::model::text::{counted, seconds, shell_word};
use crate::model::trial::{Fate, Trial};
use crate::report::cell::{CellReport, level_name};
use crate::report::formats::page::{Column, Page};
use crate::report::summary::Summary;

const SHOWN_CELLS: usize = 8;
const SHOWN_ERRORS: usize = 2;
const SHOWN_WARNINGS: usize = 2;
const SHOWN_CHANGES: usize = 2;
/// A warning that lists files goes on for hundreds of characters.
const LONGEST_WARNING: usize = 200;
const JOB_IDS: [&str; 4] = ["SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "FLUX_JOB_ID"];

pub(crate) fn write(page: &mut Page, summary: &Summary) {
    answer(page, summary);
    if !summary.source.trials.is_empty() {
        page.gap();
        table(page, summary);
    }
    actions::section(page, summary);
    page.gap();
    warnings(page, summary);
    let plan = &summary.source.plan;
    let job = job_id(summary.source).map(|id| format!("Job {id}, ")).unwrap_or_default();
    let (date, version) = (plan.started.split('T').next().unwrap_or_default(), &plan.system.launchprobe);
    let more = match summary.run.is_empty() {
        true => "Add --details for more.".to_owned(),
        false => format!("More: launchprobe report {} --details", shell_word(summary.run)),
    };
    page.verbatim(0, &format!("{job}{date}, launchprobe {version}. {more}"));
}

pub(crate) fn job_id(run: &Run) -> Option<&str> {
    let variables = &run.plan.surroundings.environments.first()?.variables;
    JOB_IDS.iter().find_map(|name| variables.get(*name)).map(String::as_str)
}

/// The finding, what searches have added to it, and one failed trial's evidence.
pub(crate) fn answer(page: &mut Page, summary: &Summary) {
    summary.summary.iter().for_each(|sentence| page.prose(0, sentence));
    searches(page, summary);
    if let Some(cause) = summary.likely_cause() {
        page.prose(0, &format!("Likely cause: {} ({}).", cause.title, cause.id));
    } else if let Some(cause) = summary.causes.first().filter(|_| summary.failed_trials.is_empty()) {
        page.prose(0, &format!("The error lines point to: {} ({}).", cause.title, cause.id));
    }
    if let Some(first_run) = summary.first_run.as_ref().filter(|_| !summary.failed_trials.is_empty()) {
        let changes = first_run.changes.iter().chain(&first_run.changes_since_boot).take(SHOWN_CHANGES);
        changes.for_each(|change| page.prose(0, &format!("Changed on {}: {}.", change.nodes, change.what)));
    }
    let is_explained = |trial: &&&Trial| {
        let cell = summary.source.plan.cells.get(trial.cell);
        summary.failures().next().zip(cell).is_some_and(|(failure, cell)| covers(&failure.when, cell))
    };
    if let Some(trial) = summary.failed_trials.iter().find(is_explained).or(summary.failed_trials.first()) {
        evidence(page, summary, trial);
    } else if let Some(cut_short) = summary.cut_short {
        odd_ranks(page, &cut_short.launch);
    }
}

pub(crate) fn searches(page: &mut Page, summary: &Summary) {
    for (search, goal) in actions::answers(summary.source).filter_map(|it| Some((it, it.search.goal.as_ref()?))) {
        let found = narrow_words::sentences(search, goal).into_iter().next().unwrap_or_default();
        page.prose(0, &format!("From narrow --for {}: {found}", goal.target));
    }
}

fn evidence(page: &mut Page, summary: &Summary, trial: &Trial) {
    let seen = &trial.seen;
    let what = seen.summary.as_deref().unwrap_or("it failed").trim_end_matches('.');
    let first = seen.groups.iter().find(|group| group.fate == Fate::Failed && trial.outcome != Outcome::WrongSize);
    let place = first.and_then(|group| match group.stuck.as_ref().and_then(|stuck| stuck.call()) {
        Some(_) => group.place(),
        None => group.phase.map(|phase| phase.in_words()),
    });
    // Where one node breaks a job, a rank on another is often the one that aborts.
    let blamed = summary.failures().find_map(|failure| failure.node.as_ref());
    let is_elsewhere = blamed.zip(seen.first_failure.as_ref()).is_some_and(|(node, first)| *node != first.node);
    let aside = if is_elsewhere { " That rank only noticed the fault first." } else { "" };
    let place = place.map(|place| format!(", in {place}")).unwrap_or_default();
    page.prose(0, &format!("In trial {}, {what}{place}.{aside}", trial.number));
    odd_ranks(page, trial);
    let of_cause = summary.likely_cause().and_then(|cause| seen.causes.iter().find(|seen| seen.id == cause.id));
    // The line after this one of Python's says what went wrong.
    let errors = seen.errors.iter().filter(|line| !line.ends_with("Traceback (most recent call last):"));
    let mut lines: Vec<&String> = errors.take(SHOWN_ERRORS).collect();
    if let Some(cause) = of_cause.filter(|cause| !lines.contains(&&cause.evidence)) {
        lines.truncate(SHOWN_ERRORS - 1);
        lines.push(&cause.evidence);
    }
    lines.into_iter().for_each(|line| page.verbatim(1, &format!("| {line}")));
}

/// Where the ranks of a hang are for which the others probably wait: those blocked on a file, or else the fewest.
fn odd_ranks(page: &mut Page, trial: &Trial) {
    let stuck = trial.seen.groups.iter().filter(|group| group.fate == Fate::Stuck);
    let stuck = stuck.filter_map(|group| Some((group, group.stuck.as_ref()?)));
    let Some((group, stuck)) =
        stuck.min_by_key(|(group, it)| (it.blocked_on.is_none(), it.call().is_some(), group.count))
    else {
        return;
    };
    let filesystem = stuck.filesystem.as_deref().unwrap_or("unknown");
    // The innermost frames are in the C library or in MPI.
    let own = stuck.stack.iter().find(|frame| !frame.contains(".so"));
    let parts = [
        stuck.blocked_on.as_ref().map(|path| format!("blocked on {path} ({filesystem})")),
        stuck.importing.as_ref().map(|module| format!("importing {module}")),
        stuck.call().map(|call| format!("in {call}")),
        own.filter(|_| stuck.operation.is_none()).map(|frame| format!("at {frame}")),
    ];
    let parts: Vec<String> = parts.into_iter().flatten().collect();
    if !parts.is_empty() {
        let who = if group.count == 1 { "Rank" } else { "Ranks" };
        page.prose(0, &format!("{who} {} on {}: {}.", group.ranks, group.nodes, parts.join(", ")));
    }
}

fn heading(factor: Factor) -> &'static str {
    match factor {
        Factor::Location => "installed on",
        Factor::Cache => "file cache",
        Factor::Nodes => "nodes",
        Factor::Ranks => "ranks",
        Factor::Env => "with variables",
        Factor::Wrap => "run under",
        Factor::Variant => "variant",
        Factor::Workload => "workload",
        Factor::Run => "launch after boot",
    }
}

pub(crate) fn table(page: &mut Page, summary: &Summary) {
    let mut cells: Vec<(usize, &CellReport)> = summary.cells.iter().enumerate().collect();
    cells.sort_by_key(|(_, cell)| {
        Reverse((cell.summary.failures > 0, summary.slowness(&cell.summary.factors).is_some()))
    });
    // Half of the room is kept for what works, to compare with.
    let troubled =
        cells.iter().take_while(|(_, it)| it.summary.failures > 0 || summary.slowness(&it.summary.factors).is_some());
    let from = troubled.count().clamp(SHOWN_CELLS / 2, SHOWN_CELLS).min(SHOWN_CELLS - 2).min(cells.len());
    let left_out = cells.drain(from..from + cells.len().saturating_sub(SHOWN_CELLS)).count();
    cells.sort_by_key(|(index, _)| *index);

    let mut factors = varied(&summary.source.plan.cells);
    if factors.contains(&Factor::Nodes) {
        factors.retain(|factor| *factor != Factor::Ranks);
    }
    if factors.is_empty() {
        factors.push(Factor::Location);
    }
    let level = |cell: &CellReport, factor| match (factor, level_name(&cell.summary.factors, factor)) {
        (Factor::Location, name) => {
            let name = if name == IN_PLACE { "its current place" } else { name };
            cell.filesystem.map_or(name.to_owned(), |kind| format!("{name} ({kind})"))
        }
        _ => cell.summary.factors.get(&factor).map(ToString::to_string).unwrap_or_default(),
    };
    let key = |&factor| Column::words(heading(factor), cells.iter().map(|(_, cell)| level(cell, factor)));
    let figures = |heading, entry: &dyn Fn(&CellReport) -> Option<String>| {
        Column::figures(heading, cells.iter().map(|(_, it)| entry(it)))
    };
    let mut columns = vec![
        figures("failed", &|cell| Some(format!("{}/{}", cell.summary.failures, cell.summary.trials))),
        figures("start-up", &|cell| summary.startup_s(&cell.summary.factors).map(seconds)),
        figures("whole launch", &|cell| cell.summary.wall_s.median.map(seconds)),
    ];
    columns.retain(|column| column.entries.iter().any(|entry| entry != "-"));
    page.table(&factors.iter().map(key).collect::<Vec<_>>(), &columns);
    if left_out > 0 {
        page.prose(1, &format!("And {}.", counted(left_out, "more set-up")));
    }
}

fn warnings(page: &mut Page, summary: &Summary) {
    let pressing = caveats::pressing(summary.source, &summary.cells);
    for (index, warning) in pressing.iter().take(SHOWN_WARNINGS).enumerate() {
        let line = warning.split('\n').map(str::trim).collect::<Vec<_>>().join(" ");
        let clipped = line.char_indices().nth(LONGEST_WARNING).map(|(end, _)| format!("{}…", &line[..end]));
        let more = pressing.len().saturating_sub(SHOWN_WARNINGS);
        let more = (more > 0 && index + 1 == SHOWN_WARNINGS).then(|| format!(" (--details has {more} more)"));
        page.prose(0, &format!("Warning: {}{}", clipped.unwrap_or(line), more.unwrap_or_default()));
    }
}
