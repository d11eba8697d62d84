//! A report's failed trials: what went wrong, and where the ranks were.

use std::collections::BTreeSet;

use super::rerun::Reruns;
use crate::journal::run::Run;
use crate::model::factor::varied;
use crate::model::text::{OsText, counted};
use crate::model::trial::{Fate, Group, Observations, Trial};
use crate::report::cell::cell_name;
use crate::report::formats::page::Page;
use crate::report::summary::Summary;

const HEADING: &str = "Failed trials";
const SHOWN_TRIALS: usize = 4;
const SHOWN_GROUPS: usize = 8;
const SHOWN_ERRORS: usize = 3;
/// Every other rank of 100,000 is a list of 300 KB.
const LONGEST_LIST: usize = 200;

/// One trial for each way of failing, and where there is room, all the others.
pub(crate) fn section(page: &mut Page, summary: &Summary) {
    let cells = &summary.source.plan.cells;
    let factors = varied(cells);
    let mut ways = BTreeSet::new();
    let way = |trial: &Trial| {
        (
            trial.outcome,
            trial.seen.first_failure.as_ref().map(|first| first.phase),
            trial.seen.causes.first().map(|cause| cause.id.clone()),
        )
    };
    let mut shown: Vec<&Trial> =
        summary.failed_trials.iter().copied().filter(|trial| ways.insert(way(trial))).collect();
    if page.is_unabridged() {
        let firsts: BTreeSet<u32> = shown.iter().map(|trial| trial.number).collect();
        let failed = summary.source.trials.iter().filter(|trial| trial.outcome.is_failure());
        shown.extend(failed.filter(|trial| !firsts.contains(&trial.number)));
    }
    if !shown.is_empty() {
        page.implied_heading(HEADING);
    }
    if let Some(cut_short) =
        summary.cut_short.filter(|it| it.launch.seen.groups.iter().any(|it| it.fate != Fate::Silent))
    {
        let cell = Some(cell_name(&cut_short.cell, &factors)).filter(|name| !name.is_empty());
        page.folded_heading(&format!(
            "The launch that was cut short{}",
            cell.map(|cell| format!(" ({cell})")).unwrap_or_default()
        ));
        observations(page, &cut_short.launch.seen, summary.run);
    }
    let reruns = Reruns::of(summary.source);
    for trial in shown.into_iter().take(if page.is_unabridged() { usize::MAX } else { SHOWN_TRIALS }) {
        let cell = cells.get(trial.cell).map(|cell| cell_name(cell, &factors)).filter(|name| !name.is_empty());
        evidence(page, trial, cell.as_deref(), summary.run);
        reruns.line(trial).into_iter().for_each(|line| page.verbatim(1, &format!("Rerun: {line}")));
    }
}

/// A search's failed trials, where there is room. They are what it set out to cause, so text does without.
pub(crate) fn of_search(page: &mut Page, run: &Run) {
    let failed = || run.trials.iter().filter(|trial| trial.outcome.is_failure());
    if page.is_unabridged() && failed().next().is_some() {
        page.implied_heading(HEADING);
        for trial in failed() {
            evidence(page, trial, run.search.jobs.get(&trial.number).map(String::as_str), &run.plan.dir);
        }
    }
}

/// What a failed trial of `what` showed. `run` is the directory that holds its output.
fn evidence(page: &mut Page, trial: &Trial, what: Option<&str>, run: &OsText) {
    let what = what.map(|what| format!(" ({})", abridged(what))).unwrap_or_default();
    page.folded_heading(&format!("Trial {}{what}: {}", trial.number, trial.outcome));
    observations(page, &trial.seen, run);
}

fn observations(page: &mut Page, seen: &Observations, run: &OsText) {
    if let Some(summary) = &seen.summary {
        let mut letters = summary.chars();
        page.prose(
            1,
            &format!(
                "{}{}.",
                letters.next().unwrap_or_default().to_uppercase(),
                letters.as_str().trim_end_matches('.')
            ),
        );
    }
    // Ranks that all finished, as in a world of the wrong size, have nothing to add.
    if seen.groups.iter().any(|group| group.fate != Fate::Finished) {
        first_to_fail(page, seen);
        let mut groups: Vec<&Group> = seen.groups.iter().collect();
        groups.sort_by_key(|group| group.fate);
        let (shown, more) = groups.split_at(groups.len().min(SHOWN_GROUPS));
        shown.iter().for_each(|group| ranks(page, group));
        if !more.is_empty() {
            let count: u64 = more.iter().map(|group| u64::from(group.count)).sum();
            page.prose(1, &format!("And {} elsewhere; --format json lists them.", counted(count, "rank")));
        }
    }
    seen.errors.iter().take(SHOWN_ERRORS).for_each(|line| page.verbatim(1, &format!("| {line}")));
    if let Some(output) = &seen.output {
        page.verbatim(1, &format!("Output: {}", OsText::new(run.path().join(output))));
    }
}

fn first_to_fail(page: &mut Page, seen: &Observations) {
    let with = |fate| seen.groups.iter().filter(|group| group.fate == fate).map(|group| u64::from(group.count)).sum();
    match &seen.first_failure {
        Some(first) => {
            let phase = first.phase.map(|phase| format!(", last seen in {phase}")).unwrap_or_default();
            // Clocks of different nodes cannot be compared, so the order is that of arrival.
            let doubt = match with(Fate::Failed) {
                0u64 | 1 => String::new(),
                failed => format!(" Of the {} that failed, it was heard from first.", counted(failed, "rank")),
            };
            page.prose(1, &format!("First to fail: rank {} on {}{phase}.{doubt}", first.rank, first.node));
        }
        None if with(Fate::Stuck) == 0 => page.prose(1, "First to fail: unknown."),
        None => {}
    }
}

fn abridged(list: &str) -> String {
    let start = list.get(..LONGEST_LIST).filter(|start| start.len() < list.len());
    start.and_then(|start| start.rsplit_once(',')).map_or(list.to_owned(), |(start, _)| format!("{start},…"))
}

fn ranks(page: &mut Page, group: &Group) {
    let stuck = group.stuck.clone().unwrap_or_default();
    let mut place = group.place().map(|place| format!(" in {place}")).unwrap_or_default();
    place.extend(stuck.bytes.map(|bytes| format!(" of {}", counted(bytes, "byte"))));
    place.extend(stuck.iteration.map(|iteration| format!(", iteration {iteration}")));
    let fate = match group.fate {
        Fate::Failed => format!("failed{place}"),
        Fate::Stuck if place.is_empty() => "still there at the deadline".to_owned(),
        Fate::Stuck => format!("still{place}"),
        Fate::Victim if group.count == 1 => format!("killed by the launcher as a victim{place}"),
        Fate::Victim => format!("killed by the launcher as victims{place}"),
        Fate::Finished => "finished".to_owned(),
        Fate::Unknown if place.is_empty() => "started, with no word of an end".to_owned(),
        Fate::Unknown => format!("last seen{place}"),
        Fate::Silent => "never heard from".to_owned(),
    };
    let nodes = if group.nodes.is_empty() { String::new() } else { format!(" on {}", abridged(&group.nodes)) };
    let which = if group.count == 1 { "rank" } else { "ranks" };
    page.prose(1, &format!("{} {fate}: {which} {}{nodes}", counted(group.count, "rank"), abridged(&group.ranks)));
    if let Some(state) = &stuck.state {
        let channel = match (&stuck.wait_channel, state.as_str()) {
            (Some(channel), _) => format!(", kernel wait channel {channel}"),
            (None, "running") => ", so on no kernel wait channel".to_owned(),
            (None, _) => ", kernel wait channel unknown".to_owned(),
        };
        let no_stack = stuck.no_stack.map(|reason| format!(" No stack: {reason}.")).unwrap_or_default();
        let whose = if group.count == 1 { "State" } else { "State of one" };
        page.prose(2, &format!("{whose}: {state}{channel}.{no_stack}"));
    }
    if let Some(path) = &stuck.blocked_on {
        page.prose(2, &format!("Blocked on {path} ({}).", stuck.filesystem.as_deref().unwrap_or("unknown")));
    }
    if let Some(module) = &stuck.importing {
        page.prose(2, &format!("Importing {module}."));
    }
    if !stuck.stack.is_empty() {
        page.verbatim(3, &stuck.stack.join("\n"));
    }
}
