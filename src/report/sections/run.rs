//! A run's page in detail: the verdict, the cells, then the evidence.

use std::collections::BTreeSet;

use super::{actions, advice, brief, failures, filesystems, first_run, peers, startup, timings};
use crate::journal::launches::{Launches, Purpose};
use crate::model::factor::{Factor, IN_PLACE};
use crate::model::outcome::Outcome;
use crate::model::phase::Phase;
use crate::model::text::{counted, seconds, shell_line, shell_word};
use crate::report::cell::{CellReport, key_columns, level_name};
use crate::report::formats::page::{Column, Page};
use crate::report::summary::Summary;

const NAMED_CAUSES: usize = 3;

/// The report, for a terminal of `width` columns or else for a file.
pub fn render(summary: &Summary, width: Option<usize>) -> String {
    let mut page = Page::new(width);
    write(&mut page, summary);
    page.finish()
}

/// As [`render`], or else on one screen.
pub(crate) fn text(summary: &Summary, details: bool, width: Option<usize>) -> String {
    let mut page = Page::new(width);
    if details {
        write(&mut page, summary)
    } else {
        brief::write(&mut page, summary)
    }
    page.finish()
}

pub(crate) fn write(page: &mut Page, summary: &Summary) {
    summary.summary.iter().for_each(|sentence| page.prose(0, sentence));
    brief::searches(page, summary);
    causes(page, summary);
    // A page with charts puts those after its first paragraph, and what to do must come before them.
    match page.is_unabridged() {
        true => actions::write(page, &actions::of(summary)),
        false => actions::section(page, summary),
    }
    if !summary.source.trials.is_empty() {
        page.implied_heading("Results of each set-up");
        cells(page, summary);
    }
    first_run::section(page, summary);
    peers::section(page, summary);
    failures::section(page, summary);
    timings::section(page, summary.source);
    advice(page, summary);
    if let Some(overview) = &summary.startup {
        startup::section(page, overview, &summary.source.plan.cells);
    }
    filesystems::section(page, summary);
    if !summary.warnings.is_empty() {
        page.heading("Notes");
        summary.warnings.iter().for_each(|warning| page.prose(1, warning));
    }
    page.implied_heading("This run");
    footer(page, summary);
}

fn causes(page: &mut Page, summary: &Summary) {
    let failed = summary.cells.iter().map(|cell| cell.summary.failures).sum::<u32>();
    for (place, cause) in summary.causes.iter().take(NAMED_CAUSES).enumerate() {
        let (label, count) = match cause.failed_trials {
            0 => ("Seen without a failure", counted(cause.passed_trials, "trial")),
            some => (
                match place {
                    _ if cause.incidental => "Seen as often where nothing fails",
                    0 => "Likely cause",
                    _ => "Also possible",
                },
                format!("{some} of {}", counted(failed, "failed trial")),
            ),
        };
        let is_confirmed = cause.confirmed_trials > 0 && !cause.incidental;
        let confirmed = if is_confirmed { " A direct check between the ranks shows it." } else { "" };
        page.prose(0, &format!("{label}: {} ({}), in {count}.{confirmed}", cause.title, cause.id));
    }
}

fn cells(page: &mut Page, summary: &Summary) {
    let cells = &summary.cells;
    let words = |heading, entry: &dyn Fn(&CellReport) -> String| Column::words(heading, cells.iter().map(entry));
    let times = |heading: &str, entry: &dyn Fn(&CellReport) -> Option<f64>| {
        Column::figures(heading, cells.iter().map(|cell| entry(cell).map(seconds)))
    };
    let mut columns = vec![
        words("filesystem", &|cell| cell.filesystem.unwrap_or("unknown").to_owned()),
        Column::figures(
            "failed",
            cells.iter().map(|cell| Some(format!("{}/{}", cell.summary.failures, cell.summary.trials))),
        ),
    ];
    if summary.first_run.is_some() {
        columns.remove(0);
    }
    if summary.source.trials.iter().any(|trial| trial.outcome != Outcome::Pass) {
        columns.push(words("how", &|cell| {
            let others = cell.summary.outcomes.iter().filter(|&(&outcome, _)| outcome != Outcome::Pass);
            others.map(|(outcome, count)| format!("{count} {outcome}")).collect::<Vec<_>>().join(", ")
        }));
    }
    let phases: BTreeSet<Phase> = cells.iter().flat_map(|cell| cell.summary.phases.keys().copied()).collect();
    for phase in phases.iter().filter(|&&phase| phase != Phase::Exit) {
        columns.push(times(heading(*phase), &|cell| cell.summary.phases.get(phase).copied()));
    }
    columns.push(times("wall", &|cell| cell.summary.wall_s.median));
    if cells.iter().any(|cell| cell.staging.is_some()) {
        columns.push(times("staging", &|cell| cell.staging.map(|cost| cost.seconds)));
    }
    page.table(&key_columns(&summary.source.plan.cells), &columns);

    page.gap();
    let of_phases = if phases.is_empty() { "" } else { ", and a phase's is its slowest rank's" };
    let copy = cells.iter().filter_map(|cell| cell.staging).max_by_key(|cost| cost.bytes);
    let copy = copy.map(|cost| {
        format!(" A copy is {}, {}.", counted(cost.files, "file"), bytesize::ByteSize(cost.bytes).display().si())
    });
    page.prose(1, &format!("Times are medians{of_phases}.{}", copy.unwrap_or_default()));
    let has_in_place = cells.iter().any(|cell| level_name(&cell.summary.factors, Factor::Location) == IN_PLACE);
    let terms = [
        (has_in_place, "in-place is the program where it is installed now"),
        (phases.contains(&Phase::Loading), "loading is the libraries that it links"),
        (phases.contains(&Phase::Main), "main is its own code, and Python's imports, until it joins the other ranks"),
        (phases.contains(&Phase::Storm), "storm is the opening of generated test libraries"),
        (true, "wall is the whole launch"),
    ];
    let terms: Vec<_> = terms.into_iter().filter_map(|(is_used, meaning)| is_used.then_some(meaning)).collect();
    page.prose(1, &format!("Here {}.", terms.join("; ")));
}

/// Short enough for eight headings to fit a line.
fn heading(phase: Phase) -> &'static str {
    match phase {
        Phase::Loading => "loading",
        Phase::Imports => "imports",
        Phase::Gpu => "CUDA",
        Phase::Rendezvous => "rendezvous",
        Phase::Compiling => "compiling",
        Phase::Main => "main",
        Phase::Storm => "storm",
        Phase::Peers => "peers",
        Phase::Init => "MPI_Init",
        Phase::FirstCollective => "1st coll",
        Phase::Workload => "workload",
        Phase::Finalize => "finalize",
        Phase::Exit => "exit",
    }
}

fn advice(page: &mut Page, summary: &Summary) {
    let cause = summary.causes.first().filter(|cause| !cause.incidental);
    let Some(cause) = cause else { return };
    page.heading(&format!("About {}", cause.id));
    page.verbatim(1, &format!("| {}", cause.evidence));
    let (mpi, launcher) = advice::audience_of(summary.software);
    advice::for_line(page, &cause.id, &cause.evidence, mpi, launcher);
}

/// "33 (30 for trials, 1 for discovery, 2 to check the tracer)".
fn launches(launches: &Launches) -> String {
    let part = |(purpose, count)| {
        let why = match purpose {
            Purpose::Trial => "for trials",
            Purpose::Discovery => "for discovery",
            Purpose::TracerControl => "to check the tracer",
            Purpose::CopyControl => "to check the copy",
            Purpose::NodeControl => "to check the nodes",
            Purpose::NotCounted => "that did not count",
        };
        format!("{count} {why}")
    };
    format!("{} ({})", launches.total(), launches.by_purpose().into_iter().map(part).collect::<Vec<_>>().join(", "))
}

fn footer(page: &mut Page, summary: &Summary) {
    let program = &summary.source.plan.settings.program;
    if !program.is_built_in() {
        page.prose(0, &format!("Program: {}", shell_line(&program.argv)));
    }
    for software in summary.software {
        let of = if software.variant.is_empty() { String::new() } else { format!(" of {}", software.variant) };
        page.prose(0, &format!("Launcher{of}: {}", software.launcher));
        summary.mpi_of(software).into_iter().for_each(|mpi| page.prose(0, &format!("MPI{of}: {mpi}")));
    }
    if summary.launches.total() > 0 {
        page.prose(0, &format!("Launches: {}.", launches(summary.launches)));
    }
    for resumed in summary.resumed {
        let with = if resumed.options.is_empty() { String::new() } else { format!(", with {}", resumed.options) };
        page.prose(0, &format!("Resumed: {}{with}", resumed.started));
    }
    let run = shell_word(summary.run);
    // A state directory's summary belongs to no single run.
    if !summary.run.is_empty() {
        page.verbatim(0, &format!("Run: {run}"));
    }
}
