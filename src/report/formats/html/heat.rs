//! Heat maps of nodes and of ranks: how long each took to reach `MPI_Init` or the rendezvous, and which failed.
//!
//! Later phases wait for the slowest rank, so would look the same everywhere. Beyond [`MOST_COLUMNS`], neighbours share
//! a tile that shows the worst of them, so a single bad node still stands out.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::labels::{clip, label, ranks};
use crate::analysis::median;
use crate::journal::run::Run;
use crate::model::factor::varied;
use crate::model::phase::{Phase, PhaseTimes};
use crate::model::text::seconds;
use crate::model::trial::{Fate, Trial};

const MOST_COLUMNS: usize = 96;
const MOST_ROWS: usize = 24;
const MOST_TICKS: usize = 4;
/// Must match the number of shades in the style sheet.
const SHADES: f64 = 8.0;
/// The scale spans at least this ratio, so that noise does not look like a slow node.
const LEAST_RATIO: f64 = 4.0;

#[derive(Serialize)]
pub(super) struct Heat {
    maps: Vec<Map>,
    /// The times at the two ends of the scale. `None` if no time is known.
    scale: Option<[String; 2]>,
    left_out: usize,
    is_blamed: bool,
}

#[derive(Serialize)]
struct Map {
    title: String,
    rows: Vec<(String, Vec<Tile>)>,
    /// The names under the map, each with the number of columns that it spans.
    ticks: Vec<(String, usize)>,
}

#[derive(Clone, Default, Serialize)]
struct Tile {
    /// The tile's slowest member, and that member's median time.
    #[serde(skip)]
    slowest: Option<(usize, f64)>,
    /// The tile's first member that failed by itself.
    #[serde(skip)]
    first_failed: Option<usize>,
    shade: Option<u8>,
    failed: bool,
    tip: String,
}

/// What one cell's trials say of the members of an axis, which are numbered from 0.
#[derive(Default)]
struct Readings {
    times: BTreeMap<usize, Vec<f64>>,
    /// Inclusive ranges.
    failed: BTreeSet<(usize, usize)>,
}

/// Where nodes are `blamed`, only those are marked: the rank that aborts a job is often on another.
pub(super) fn maps(run: &Run, blamed: &[&str]) -> Option<Heat> {
    let (cells, factors) = (&run.plan.cells, varied(&run.plan.cells));
    let mut by_cell = BTreeMap::<usize, Vec<&Trial>>::new();
    for trial in run.trials.iter().filter(|trial| !trial.seen.nodes.is_empty()) {
        by_cell.entry(trial.cell).or_default().push(trial);
    }
    let mut rows: Vec<_> = by_cell.into_iter().filter_map(|(at, trials)| Some((at, cells.get(at)?, trials))).collect();
    rows.sort_by_key(|(_, cell, trials)| Reverse((trials.iter().any(|trial| trial.outcome.is_failure()), ranks(cell))));
    let left_out = rows.drain(MOST_ROWS.min(rows.len())..).count();
    rows.sort_by_key(|&(at, ..)| at);

    let names = rows.iter().flat_map(|(.., trials)| trials).flat_map(|trial| &trial.seen.nodes).map(|node| &*node.name);
    let mut names: Vec<&str> = names.collect::<BTreeSet<_>>().into_iter().collect();
    names.sort_by_key(|name| (name.len(), *name));
    let places: BTreeMap<&str, usize> = names.iter().copied().zip(0..).collect();
    let most_ranks = rows.iter().map(|(_, cell, _)| ranks(cell)).max()? as usize;

    let read = |reader: &dyn Fn(&[&Trial]) -> Readings| {
        rows.iter().map(|(_, cell, trials)| (label(cell, &factors), reader(trials))).collect::<Vec<_>>()
    };
    let node_name = |at: usize| clip(names.get(at).unwrap_or(&""));
    let mut maps = vec![
        map("node", names.len(), &node_name, read(&|trials| of_nodes(trials, &places, blamed))),
        map("rank", most_ranks, &|rank| format!("rank {rank}"), read(&|trials| of_ranks(trials, blamed.is_empty()))),
    ];
    if names.len() == 1 {
        maps.remove(0);
    }
    let scale = shade(&mut maps);
    Some(Heat { maps, scale, left_out, is_blamed: !blamed.is_empty() })
}

/// `None` for a rank that never got past loading: its time is unknown, not short.
fn before_init(phases: &PhaseTimes) -> Option<f64> {
    let early = phases.range(..Phase::Peers).map(|(_, time)| *time).reduce(|sum, time| sum + time);
    early.filter(|time| *time > 0.0 && phases.keys().any(|phase| *phase > Phase::Loading))
}

fn of_nodes(trials: &[&Trial], places: &BTreeMap<&str, usize>, blamed: &[&str]) -> Readings {
    let mut readings = Readings::default();
    for (trial, node) in trials.iter().flat_map(|trial| trial.seen.nodes.iter().map(move |node| (trial, node))) {
        let Some(&at) = places.get(node.name.as_str()) else { continue };
        readings.times.entry(at).or_default().extend(before_init(&node.phases));
        let is_marked = match blamed {
            [] => node.failed > 0,
            _ => trial.outcome.is_failure() && blamed.contains(&node.name.as_str()),
        };
        readings.failed.extend(is_marked.then_some((at, at)));
    }
    readings
}

fn of_ranks(trials: &[&Trial], marks_failed: bool) -> Readings {
    let mut readings = Readings::default();
    for rank in trials.iter().flat_map(|trial| &trial.seen.ranks) {
        readings.times.entry(rank.rank as usize).or_default().extend(before_init(&rank.phases));
    }
    let failed =
        trials.iter().flat_map(|trial| &trial.seen.groups).filter(|group| marks_failed && group.fate == Fate::Failed);
    for range in failed.flat_map(|group| group.ranks.split(',')) {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        readings.failed.extend(first.parse().ok().zip(last.parse().ok()));
    }
    readings
}

fn map(noun: &str, members: usize, name: &dyn Fn(usize) -> String, rows: Vec<(String, Readings)>) -> Map {
    let each = members.div_ceil(MOST_COLUMNS).max(1);
    let columns = members.div_ceil(each);
    let tiles = |readings: Readings| {
        let mut tiles = vec![Tile::default(); columns];
        for (member, times) in readings.times {
            let (Some(tile), Some(time)) = (tiles.get_mut(member / each), median(times)) else { continue };
            tile.slowest = tile.slowest.filter(|&(_, slowest)| slowest >= time).or(Some((member, time)));
        }
        for (first, last) in readings.failed {
            let covered = tiles.iter_mut().enumerate().take((last / each).saturating_add(1)).skip(first / each);
            covered.for_each(|(column, tile)| tile.first_failed = tile.first_failed.or(Some(first.max(column * each))));
        }
        for tile in &mut tiles {
            let failed = tile.first_failed.map(|member| format!("{} failed", name(member)));
            let slowest = tile.slowest.map(|(member, time)| format!("{}: {}", name(member), seconds(time)));
            (tile.failed, tile.tip) =
                (failed.is_some(), failed.into_iter().chain(slowest).collect::<Vec<_>>().join("; "));
        }
        tiles
    };
    let span = columns.div_ceil(MOST_TICKS).max(1);
    let shared = if each > 1 { format!(", the worst of {each} in each tile") } else { String::new() };
    Map {
        title: format!("By {noun} ({}{shared})", indicatif::HumanCount(members as u64)),
        rows: rows.into_iter().map(|(label, readings)| (label, tiles(readings))).collect(),
        ticks: (0..columns).step_by(span).map(|column| (name(column * each), span.min(columns - column))).collect(),
    }
}

/// Shades every tile on one logarithmic scale, and returns the scale's ends.
fn shade(maps: &mut [Map]) -> Option<[String; 2]> {
    let mut tiles: Vec<&mut Tile> =
        maps.iter_mut().flat_map(|map| &mut map.rows).flat_map(|(_, tiles)| tiles).collect();
    let times = || tiles.iter().filter_map(|tile| Some(tile.slowest?.1));
    let fastest = times().reduce(f64::min)?;
    let slowest = times().fold(fastest * LEAST_RATIO, f64::max);
    for tile in &mut tiles {
        let share = tile.slowest.map(|(_, time)| (time / fastest).ln() / (slowest / fastest).ln());
        tile.shade = share.map(|share| (share * SHADES).min(SHADES - 1.0) as u8);
    }
    Some([fastest, slowest].map(seconds))
}
