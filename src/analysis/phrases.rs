//! Conditions and counts, in words.

use std::collections::{BTreeMap, BTreeSet};

use super::finding::When;
use crate::model::factor::{Cell, Factor, IN_PLACE, Level};
use crate::model::outcome::Outcome;
use crate::model::text::{counted, printable};

/// Puts one run's conditions into words.
pub struct Phrases<'a> {
    pub cells: Vec<&'a Cell>,
    /// The kind of filesystem, by location.
    pub filesystems: &'a BTreeMap<String, String>,
}

/// "a", "a or b", "a, b or c".
pub fn list(items: impl IntoIterator<Item = String>, last: &str) -> String {
    let mut items: Vec<String> = items.into_iter().collect();
    let end = items.pop().unwrap_or_default();
    if items.is_empty() { end } else { format!("{} {last} {end}", items.join(", ")) }
}

/// A share, never rounded to 0% or 100% unless exact.
pub fn percent(share: f64) -> String {
    match share * 100.0 {
        p if p > 0.0 && p < 0.095 => format!("{p:.2}%"),
        p if p > 0.0 && p < 0.95 || p > 99.5 && p < 100.0 => format!("{:.1}%", p.min(99.9)),
        p => format!("{p:.0}%"),
    }
}

/// "Hangs", for example, if every failure is a hang, and "Fails" for a mixture.
pub fn verb(outcomes: &BTreeMap<Outcome, u32>) -> &'static str {
    match outcomes.keys().collect::<Vec<_>>()[..] {
        [Outcome::Hung] => "Hangs",
        [Outcome::TimedOut] => "Runs out of time",
        [Outcome::WrongData] => "Delivers wrong data",
        [Outcome::WrongSize] => "Gets an MPI world of the wrong size",
        [Outcome::NotStarted] => "Does not start",
        _ => "Fails",
    }
}

/// " (4 crashed, 2 hung)", where the trials failed in several ways.
pub fn breakdown(outcomes: &BTreeMap<Outcome, u32>) -> String {
    let parts: Vec<String> = outcomes.iter().map(|(outcome, count)| format!("{count} {outcome}")).collect();
    if parts.len() > 1 { format!(" ({})", parts.join(", ")) } else { String::new() }
}

impl Phrases<'_> {
    /// "when installed on cfs (gpfs) and on 77 nodes".
    pub fn when(&self, when: &When) -> String {
        when.iter().map(|(factor, levels)| self.condition(*factor, levels)).collect::<Vec<_>>().join(" and ")
    }

    pub fn condition(&self, factor: Factor, levels: &[Level]) -> String {
        let all: BTreeSet<&Level> = self.cells.iter().filter_map(|cell| cell.get(&factor)).collect();
        let others: Vec<&Level> = all.iter().copied().filter(|level| !levels.contains(level)).collect();
        let names = || list(levels.iter().map(Level::to_string), "or");
        match factor {
            Factor::Location => self.location(levels),
            Factor::Nodes => format!("on {}", size(levels, &others, "node")),
            Factor::Ranks => format!("at {}", size(levels, &others, "rank")),
            Factor::Cache if levels == [Level::from("fresh")] => "with a fresh copy".to_owned(),
            Factor::Cache => format!("with a {} cache", names()),
            Factor::Env => addition(levels, &others, "with", "without", "the extra variables"),
            Factor::Wrap => addition(levels, &others, "under", "without", "a wrap"),
            Factor::Variant => format!("with the variant {}", names()),
            Factor::Workload => format!("in the {} workload", names()),
            Factor::Run if levels == [Level::from("first")] => "in the first run".to_owned(),
            Factor::Run => format!("in {} runs", names()),
        }
    }

    fn location(&self, levels: &[Level]) -> String {
        let filesystem = |level: &Level| match level {
            Level::Name(name) => self.filesystems.get(name).map(|kind| format!(" ({})", printable(kind))),
            Level::Count(_) => None,
        };
        let place = |level: &Level| {
            let name =
                if *level == Level::from(IN_PLACE) { "in its current place".to_owned() } else { format!("on {level}") };
            name + &filesystem(level).unwrap_or_default()
        };
        format!("when installed {}", list(levels.iter().map(place), "or"))
    }
}

/// "77 nodes", "280 ranks or more".
fn size(levels: &[Level], others: &[&Level], noun: &str) -> String {
    let count = |level: &Level| match level {
        Level::Count(count) => counted(*count, noun),
        Level::Name(_) => level.to_string(),
    };
    match levels {
        [first, _, ..] if others.iter().all(|other| *other < first) => format!("{} or more", count(first)),
        [_, .., last] if others.iter().all(|other| *other > last) => format!("{} or fewer", count(last)),
        [before @ .., last] => list(before.iter().map(Level::to_string).chain([count(last)]), "or"),
        [] => String::new(),
    }
}

/// Words the levels of a factor whose empty level adds nothing. If `levels` has the empty level, `others` are cures.
fn addition(levels: &[Level], others: &[&Level], with: &str, without: &str, any: &str) -> String {
    let quoted = |level: &Level| format!("`{level}`");
    match levels {
        _ if !levels.contains(&Level::from("")) => format!("{with} {}", list(levels.iter().map(quoted), "or")),
        [_] if others.len() != 1 => format!("{without} {any}"),
        _ => format!("{without} {}", list(others.iter().copied().map(quoted), "or")),
    }
}
