//! The section as a whole: every cell's costs, one cell in detail, comparisons, and advice.

use std::collections::BTreeSet;

use bytesize::ByteSize;
use indicatif::HumanCount;

use super::{between, detail};
use crate::analysis::startup::{CellStartup, Costs, Overview, StormSeconds};
use crate::model::factor::{Cell, Factor, varied};
use crate::model::text::{counted, seconds};
use crate::report::cell::{cell_name, key_columns};
use crate::report::formats::page::{Column, Page};

/// `all` is every cell of the run.
pub fn section(page: &mut Page, overview: &Overview, all: &[Cell]) {
    let Some(focus) = overview.cells.get(overview.focus) else { return };
    let factors = varied(all);
    page.heading("Start-up");
    costs(page, &overview.cells);
    if let Some(gap) = &overview.gap {
        between::gap(page, gap, &factors);
    }
    if focus.startup_s.is_some() || focus.traced {
        let name = cell_name(focus.factors, &factors);
        let kind = if focus.passed { "trial" } else { "failed trial" };
        let of = if name.is_empty() { name } else { format!("{name}; ") };
        page.heading(&format!("Start-up in detail ({of}medians of {})", counted(focus.trials, kind)));
        if focus.startup_s.is_none() && !focus.passed {
            page.prose(1, "Start-up did not finish. These times are of the part that did.");
        }
        detail::write(page, focus);
    }
    if let Some(growth) = &overview.growth {
        between::growth(page, growth, &factors);
    }
    advice(page, overview, focus, &factors);
}

fn costs(page: &mut Page, cells: &[CellStartup]) {
    let count = |count: u64| HumanCount(count).to_string();
    let bytes = |bytes: u64| ByteSize(bytes).display().si().to_string();
    let column =
        |heading, entry: &dyn Fn(&CellStartup) -> Option<String>| Column::figures(heading, cells.iter().map(entry));
    let a_rank =
        |heading, entry: &dyn Fn(&Costs) -> Option<String>| column(heading, &|cell| entry(cell.per_rank.as_ref()?));
    let storm =
        |heading, part: fn(&StormSeconds) -> f64| column(heading, &|cell| cell.storm.as_ref().map(part).map(seconds));
    let mut columns = vec![
        column("start-up", &|cell| cell.startup_s.map(seconds)),
        a_rank("libraries", &|costs| costs.objects.map(count)),
        a_rank("failed opens", &|costs| costs.failed_opens.map(count)),
        a_rank("file ops", &|costs| costs.file_operations.map(count)),
        column("ops, all ranks", &|cell| cell.job.as_ref()?.file_operations.map(count)),
        a_rank("page faults", &|costs| Some(count(costs.minor_faults.saturating_add(costs.major_faults)))),
        a_rank("that waited", &|costs| Some(count(costs.major_faults))),
        a_rank("read", &|costs| Some(bytes(costs.read_bytes))),
        a_rank("from storage", &|costs| Some(bytes(costs.fetched_bytes))),
    ];
    let mut storms = vec![
        storm("test libraries: files", |it| it.import_s),
        storm("opening", |it| it.open_s),
        storm("calling", |it| it.visit_s),
    ];
    let keys = key_columns(&cells.iter().map(|cell| cell.factors.clone()).collect::<Vec<_>>());
    for columns in [&mut columns, &mut storms] {
        columns.retain(|column| column.entries.iter().any(|entry| entry != "-"));
    }
    page.table(&keys, &columns);
    if cells.iter().any(|cell| cell.traced) {
        page.gap();
        page.prose(
            1,
            "Counts are for one rank. File ops are the loader's opens, Python's look-ups, and reads. A page fault \
             that waited had to fetch a part of a library from its filesystem.",
        );
    }
    if !storms.is_empty() {
        page.gap();
        page.table(&keys, &storms);
    }
}

/// The focus cell's advice, then any other kind of advice for the program where it is installed.
fn advice(page: &mut Page, overview: &Overview, focus: &CellStartup, factors: &[Factor]) {
    let others = overview.cells.iter().filter(|cell| !cell.is_copy() && cell.rank_count() == focus.rank_count());
    let mut given = BTreeSet::new();
    for cell in [focus].into_iter().chain(others) {
        for advice in &cell.advice {
            if given.is_empty() {
                page.heading("To start faster");
            }
            if given.insert(advice.id) {
                let is_focus = cell.factors == focus.factors;
                let of = if is_focus { String::new() } else { format!("({}) ", cell_name(cell.factors, factors)) };
                page.prose(1, &format!("{of}{}", advice.text));
            }
        }
    }
}
