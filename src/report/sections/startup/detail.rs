//! One cell's start-up: its phases, and its costliest libraries, search directories and imports.

use indicatif::HumanCount;

use crate::analysis::startup::{CellStartup, Import, Library, PhaseSpread, Range, Searched, SlowEntry};
use crate::model::startup::Rule;
use crate::model::text::{counted, seconds};
use crate::report::formats::page::{Column, Page};

const SHOWN: usize = 5;
/// One rank or node is named only if it is this many times slower than the fastest.
const STANDS_OUT: f64 = 1.5;
/// The rank or node must also be slower by this many seconds.
const NOISE_S: f64 = 0.02;

pub fn write(page: &mut Page, cell: &CellStartup) {
    phases(page, &cell.phases);
    if !cell.worlds.is_empty() {
        let sizes: Vec<String> = cell.worlds.iter().map(u32::to_string).collect();
        page.gap();
        page.prose(
            1,
            &format!("MPI's world size: {} ({} launched).", sizes.join(", "), counted(cell.rank_count(), "rank")),
        );
    }
    libraries(page, first(&cell.entries.libraries));
    let wasteful: Vec<Searched> = first(&cell.entries.searches).iter().filter(|it| it.failed > 0).cloned().collect();
    searches(page, &wasteful);
    imports(page, first(&cell.entries.imports));
}

fn first<T>(entries: &[T]) -> &[T] {
    entries.get(..SHOWN).unwrap_or(entries)
}

fn words<T>(heading: &str, rows: &[T], entry: impl Fn(&T) -> String) -> Column {
    Column::words(heading, rows.iter().map(entry))
}

fn times<T>(heading: &str, rows: &[T], entry: impl Fn(&T) -> f64) -> Column {
    Column::figures(heading, rows.iter().map(|row| Some(seconds(entry(row)))))
}

fn counts<T>(heading: &str, rows: &[T], entry: impl Fn(&T) -> u64) -> Column {
    Column::figures(heading, rows.iter().map(|row| Some(HumanCount(entry(row)).to_string())))
}

fn table(page: &mut Page, key: Column, columns: &[Column]) {
    if !key.entries.is_empty() {
        page.gap();
        page.table(&[key], columns);
    }
}

fn phases(page: &mut Page, rows: &[PhaseSpread]) {
    let mut columns = vec![
        times("fastest rank", rows, |it| it.ranks.fastest_s),
        times("median rank", rows, |it| it.ranks.median_s),
        times("slowest rank", rows, |it| it.ranks.slowest_s),
    ];
    if rows.iter().any(|it| it.nodes.is_some()) {
        let nodes = |heading, time: fn(&Range) -> f64| {
            Column::figures(heading, rows.iter().map(|it| it.nodes.as_ref().map(time).map(seconds)))
        };
        columns.extend([nodes("fastest node", |it| it.fastest_s), nodes("slowest node", |it| it.slowest_s)]);
    }
    let stands_out = |range: &Range| {
        range.always_slowest.clone().filter(|_| range.slowest_s >= range.fastest_s * STANDS_OUT + NOISE_S)
    };
    let always = words("always slowest", rows, |it| {
        let rank = stands_out(&it.ranks).map(|rank| format!("rank {rank}"));
        rank.into_iter().chain(it.nodes.as_ref().and_then(stands_out)).collect::<Vec<_>>().join(", ")
    });
    columns.extend(always.entries.iter().any(|entry| !entry.is_empty()).then_some(always));
    if !rows.is_empty() {
        page.table(&[words("phase", rows, |it| it.phase.to_string())], &columns);
    }
}

fn standouts<T>(rows: &[T], of: fn(&T) -> Option<SlowEntry>) -> Option<Column> {
    let entry = |it: SlowEntry| format!("rank {} (others {})", it.rank, seconds(it.others_s));
    let any = rows.iter().any(|row| of(row).is_some());
    any.then(|| words("stands out in", rows, |row| of(row).map(entry).unwrap_or_default()))
}

fn libraries(page: &mut Page, rows: &[Library]) {
    // A part that took no time at all was charged to another object, or does not exist.
    let part = |heading, time: fn(&Library) -> f64| {
        Column::figures(heading, rows.iter().map(time).map(|time| (time > 0.0).then(|| seconds(time))))
    };
    let mut columns = vec![
        times("load time", rows, |it| it.load_s),
        part("open", |it| it.open_s),
        part("link", |it| it.link_s),
        part("constructors", |it| it.constructors_s),
        words("filesystem", rows, |it| it.filesystem.clone()),
    ];
    columns.extend(standouts(rows, |it| it.stands_out));
    table(page, words("slowest libraries", rows, |it| it.name.clone()), &columns);
}

fn searches(page: &mut Page, rows: &[Searched]) {
    let rule = |search: &Searched| match (search.rule, search.entry) {
        (Rule::LibraryPath, Some(entry)) => format!("LD_LIBRARY_PATH entry {entry}"),
        (Rule::LibraryPath, None) => "added to LD_LIBRARY_PATH".to_owned(),
        (Rule::Runpath, _) => "RPATH or RUNPATH".to_owned(),
        (Rule::System, _) => "system".to_owned(),
    };
    let columns = [
        times("time", rows, |it| it.failed_s),
        counts("found there", rows, |it| it.served),
        words("from", rows, rule),
        words("directory", rows, |it| match it.path.as_str() {
            "." => ". (the working directory, as a leading or trailing colon adds it)".into(),
            path => path.into(),
        }),
    ];
    table(page, counts("failed opens", rows, |it| it.failed), &columns);
}

fn imports(page: &mut Page, rows: &[Import]) {
    let slowest = |it: &Import| match it.modules {
        0 | 1 => String::new(),
        _ => format!("{} ({})", it.slowest_module, seconds(it.slowest_module_s)),
    };
    let mut columns = vec![
        times("import time", rows, |it| it.import_s),
        counts("modules", rows, |it| it.modules.into()),
        words("slowest of them", rows, slowest),
    ];
    columns.extend(standouts(rows, |it| it.stands_out));
    table(page, words("slowest imports", rows, |it| it.package.clone()), &columns);
}
