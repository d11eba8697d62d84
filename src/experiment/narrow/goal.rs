//! Chooses the cell to narrow, and cuts the run's settings down to it.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;

use crate::analysis::controls::copy_doubt;
use crate::config::settings::{Cache, Compare, Rounds, Settings};
use crate::config::values::{Assignments, At, Span};
use crate::journal::controls::{CopyControl, CopyDoubt, CopyFactor};
use crate::journal::run::Run;
use crate::journal::search::{Goal, Target};
use crate::model::factor::{Cell, Factor, IN_PLACE, Level, varied};
use crate::model::failure_count::FailureCount;
use crate::model::text::{OsText, printable};
use crate::model::trial::Trial;

/// The name of the good location when the run had none to copy to.
const BESIDE_RESULTS: &str = "results";

/// What the user asked for.
#[derive(Debug)]
pub struct Request {
    /// What to search for.
    pub target: Target,
    /// Levels that the cell must have, as `FACTOR=LEVEL`.
    pub cell: Vec<String>,
    /// Candidates for a cure.
    pub tries: Vec<Assignments>,
    /// The only files or nodes to search among.
    pub among: Vec<OsText>,
    /// The location from which the other files come.
    pub good: Option<At>,
    /// One launch's deadline, in place of the run's.
    pub timeout: Option<Span>,
    /// The search's deadline.
    pub budget: Option<Span>,
    /// The search's directory.
    pub out: Option<PathBuf>,
}

/// Whether a run has anything to narrow.
pub fn failed(run: &Run) -> bool {
    run.trials.iter().any(|trial| trial.outcome.is_failure())
}

fn trials<'a>(run: &'a Run, cell: &'a Cell) -> impl Iterator<Item = &'a Trial> {
    run.trials.iter().filter(move |trial| run.plan.cells.get(trial.cell) == Some(cell))
}

fn tally(run: &Run, cell: &Cell) -> FailureCount {
    trials(run, cell).map(|trial| trial.outcome.is_failure()).collect()
}

/// A level that is a name, or the empty one.
pub fn name(cell: &Cell, factor: Factor) -> &str {
    match cell.get(&factor) {
        Some(Level::Name(name)) => name,
        _ => "",
    }
}

/// The cell that fails most often. Among equals, the one that is cheapest to launch.
pub fn choose<'a>(run: &'a Run, request: &Request) -> Result<&'a Cell> {
    let has = |cell: &Cell, wanted: &String| {
        cell.iter().any(|(factor, level)| {
            [name(cell, *factor), &level.to_string()].iter().any(|level| *wanted == format!("{factor}={level}"))
        })
    };
    let failing = || run.plan.cells.iter().filter(|cell| tally(run, cell).failures > 0);
    let preference = |cell: &&Cell| {
        let has_good = request.target == Target::Files && passing_elsewhere(run, cell).next().is_some();
        let per_mille = (tally(run, cell).rate() * 1000.0) as u32;
        (!has_good, Reverse(per_mille), cell.get(&Factor::Ranks).cloned())
    };
    let chosen = failing().filter(|cell| request.cell.iter().all(|wanted| has(cell, wanted))).min_by_key(preference);
    chosen.with_context(|| {
        let factors = varied(&run.plan.cells);
        let levels = |cell: &Cell| {
            let shown = cell.iter().filter(|(factor, _)| factors.contains(factor) || factors.is_empty());
            format!("\n  {}", shown.map(|(factor, level)| format!("{factor}={level}")).collect::<Vec<_>>().join(" "))
        };
        let wanted = printable(&request.cell.join(" and "));
        format!(
            "no set-up with {wanted} failed. Give --cell FACTOR=LEVEL from one of these:{}",
            failing().map(levels).collect::<String>()
        )
    })
}

/// The locations at which the same cell never failed.
fn passing_elsewhere<'a>(run: &'a Run, cell: &'a Cell) -> impl Iterator<Item = &'a str> {
    // What is not copied is cold where a copy is fresh.
    let is_twin = |other: &&Cell| {
        let is_nearest = name(cell, Factor::Cache) == "fresh" && name(other, Factor::Cache) == "cold";
        let may_differ = |factor| factor == Factor::Location || factor == Factor::Cache && is_nearest;
        name(other, Factor::Location) != name(cell, Factor::Location)
            && other.iter().all(|(factor, level)| may_differ(*factor) || cell.get(factor) == Some(level))
    };
    let passes = |other: &&Cell| matches!(tally(run, other), FailureCount { failures: 0, trials: 1.. });
    run.plan.cells.iter().filter(is_twin).filter(passes).map(|other| name(other, Factor::Location))
}

/// A location of the run, be it one that was asked for or a default.
fn location(run: &Run, name: &str) -> Result<At> {
    let asked = run.plan.settings.compare.at.iter().find(|at| at.name == name).cloned();
    let checked = || run.locations.get(name).map(|location| plain_location(name, location.dir.path()));
    asked.or_else(checked).with_context(|| format!("the journal does not say where location {} is", printable(name)))
}

fn plain_location(name: &str, dir: &Path) -> At {
    At { name: name.to_owned(), dir: dir.to_owned(), via: None, local: false, existing: false }
}

/// Where the files that are not suspected go. `beside` is a directory for want of a better.
fn good_location(run: &Run, cell: &Cell, asked: Option<&At>, beside: &Path) -> Result<At> {
    let bad = name(cell, Factor::Location);
    let passing: Vec<&str> = passing_elsewhere(run, cell).collect();
    let copied = passing
        .iter()
        .filter(|name| **name != IN_PLACE)
        .filter_map(|name| location(run, name).ok())
        .min_by_key(|at| at.existing);
    let good = match (asked, copied) {
        (Some(asked), _) if asked.dir.as_os_str() == asked.name.as_str() => {
            location(run, &asked.name).unwrap_or(asked.clone())
        }
        (Some(asked), _) => asked.clone(),
        (None, Some(copied)) => copied,
        (None, None) if !passing.is_empty() => plain_location(BESIDE_RESULTS, beside),
        (None, None) => bail!(
            "the run has no location at which this cell passes, so the other files have nowhere good to come from. \
             Name one with --good DIR"
        ),
    };
    ensure!(good.name != bad, "--good names the location that fails. Name another");
    // Its files get moved about, which a copy that the user keeps must be spared.
    Ok(At { existing: false, ..good })
}

/// The search for `request` in `cell`, and the settings that make only that cell, on both locations if it is for files.
pub fn plan(run: &Run, dir: &Path, cell: &Cell, request: Request, beside: &Path) -> Result<(Goal, Settings)> {
    let Request { target, mut tries, among, good, timeout, budget, .. } = request;
    let mut settings = run.plan.settings.clone();
    let (old, bad) = (std::mem::take(&mut settings.compare), name(cell, Factor::Location));
    let good = (target == Target::Files).then(|| good_location(run, cell, good.as_ref(), beside)).transpose()?;
    let copied = (bad != IN_PLACE).then(|| location(run, bad)).transpose()?;
    settings.compare = Compare {
        no_in_place: copied.is_some(),
        at: copied.into_iter().chain(good.clone()).collect(),
        cache: Cache::from_str(name(cell, Factor::Cache), false).into_iter().collect(),
        env: old.env.iter().filter(|env| env.text == name(cell, Factor::Env)).cloned().collect(),
        wrap: old.wrap.into_iter().filter(|wrap| wrap.text == name(cell, Factor::Wrap)).collect(),
        variant: old.variant.into_iter().filter(|variant| variant.name == name(cell, Factor::Variant)).collect(),
        only: true,
        workload: settings.program.is_built_in().then(|| name(cell, Factor::Workload).to_owned()).into_iter().collect(),
    };

    let Some(&Level::Count(ranks)) = cell.get(&Factor::Ranks) else {
        bail!("the journal does not say how many ranks failed")
    };
    let failed = trials(run, cell).filter(|trial| trial.outcome.is_failure());
    let widest = failed.map(|trial| &trial.seen.nodes).max_by_key(|nodes| nodes.len());
    let nodes = widest.map_or(&[][..], Vec::as_slice);
    let per_node =
        nodes.iter().map(|node| node.ranks).max().filter(|&most| most > 0 && (nodes.len() > 1 || most == ranks));
    let launch = &mut settings.launch;
    (launch.ranks, launch.nodes) = (vec![ranks], Vec::new());
    launch.ranks_per_node = launch.ranks_per_node.or(per_node.filter(|_| run.plan.system.allocation.is_some()));
    launch.timeout = timeout.or(launch.timeout);
    settings.rounds = Rounds { budget, ..Rounds::default() };

    tries.extend(old.env.into_iter().filter(|env| env.text != name(cell, Factor::Env)));
    let goal = Goal {
        run: OsText::new(dir),
        target,
        tally: tally(run, cell),
        nodes: nodes.iter().map(|node| node.name.clone()).collect(),
        causes: causes(trials(run, cell)),
        tries,
        among,
        good: good.map(|at| at.name),
        copy_doubt: (target == Target::Files).then(|| doubt_of(run, cell)).flatten(),
    };
    Ok((goal, settings))
}

/// What the run has left open about the failing copy.
fn doubt_of(run: &Run, cell: &Cell) -> Option<CopyDoubt> {
    let (bad, passing): (_, Vec<_>) = (name(cell, Factor::Location), passing_elsewhere(run, cell).collect());
    let is_cleared =
        |control: &CopyControl| control.factor == CopyFactor::Location && control.blamed.iter().any(|it| it == bad);
    if bad == IN_PLACE || run.copy_controls.iter().any(is_cleared) {
        return None;
    }
    let others = run
        .locations
        .keys()
        .filter(|name| ![bad, IN_PLACE].contains(&name.as_str()) && !passing.contains(&name.as_str()));
    let inside = tally(run, cell);
    copy_doubt(run, others.cloned().chain([bad.to_owned()]).collect(), inside, FailureCount { failures: 0, ..inside })
}

/// What failed trials point to: by their output, and then by what ranks could not reach.
pub fn causes<'a>(trials: impl Iterator<Item = &'a Trial>) -> Vec<String> {
    let mut places = BTreeMap::<&str, usize>::new();
    for trial in trials.filter(|trial| trial.outcome.is_failure()) {
        let logged = trial.seen.causes.iter().map(|sighting| sighting.id.as_str());
        let denied: Vec<&str> = trial.seen.peers.iter().flat_map(|(access, _)| access.cause_ids()).collect();
        for (place, id) in logged.chain(denied).enumerate() {
            places.entry(id).and_modify(|best| *best = place.min(*best)).or_insert(place);
        }
    }
    let mut ids: Vec<&str> = places.keys().copied().collect();
    ids.sort_by_key(|id| places[id]);
    ids.into_iter().map(str::to_owned).collect()
}
