//! What charts call cells, and which cells they draw together.

use crate::model::factor::{Cell, Factor, IN_PLACE, Level};
use crate::model::text::printable;
use crate::report::cell::CellReport;
use crate::report::summary::Summary;

const LONGEST_LABEL: usize = 120;

/// Makes `text` printable, and short enough for a chart's label.
pub(super) fn clip(text: &str) -> String {
    let text = printable(text);
    match text.char_indices().nth(LONGEST_LABEL) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}

/// A cell's levels of `factors`. A factor is named only where the level alone would be unclear.
pub(super) fn label(cell: &Cell, factors: &[Factor]) -> String {
    let level = |factor: &Factor| {
        Some(match cell.get(factor)? {
            Level::Count(1) => format!("1 {}", factor.to_string().trim_end_matches('s')),
            Level::Count(count) => format!("{} {factor}", indicatif::HumanCount(u64::from(*count))),
            Level::Name(name) if name.is_empty() => format!("{factor} unchanged"),
            Level::Name(name) if name == IN_PLACE => "its current place".into(),
            level => level.to_string(),
        })
    };
    let levels: Vec<String> = factors.iter().filter_map(level).collect();
    if levels.is_empty() { "all trials".to_owned() } else { clip(&levels.join(", ")) }
}

/// What is wrong with a cell, to go with its label.
pub(super) fn doubt(summary: &Summary, cell: &CellReport) -> Option<String> {
    match (cell.summary.failures, summary.slowness(&cell.summary.factors)) {
        (1.., _) => Some(if cell.summary.failures == cell.summary.trials { "all failed" } else { "fails" }.into()),
        (0, Some(ratio)) => Some(format!("{ratio:.1} times as slow")),
        (0, None) => cell.major_leak.then(|| "not tested".into()),
    }
}

pub(super) fn ranks(cell: &Cell) -> u32 {
    if let Some(Level::Count(ranks)) = cell.get(&Factor::Ranks) { *ranks } else { 0 }
}

/// Groups `items` by their cells' levels of `factors`, keeping the order.
pub(super) fn gather<'a, T>(items: &'a [T], cell: impl Fn(&T) -> &Cell, factors: &[Factor]) -> Vec<Vec<&'a T>> {
    let mut groups: Vec<Vec<&T>> = Vec::new();
    for item in items {
        let is_alike = |other: &&T| factors.iter().all(|factor| cell(other).get(factor) == cell(item).get(factor));
        match groups.iter_mut().find(|group| group.iter().take(1).any(is_alike)) {
            Some(group) => group.push(item),
            None => groups.push(vec![item]),
        }
    }
    groups
}
