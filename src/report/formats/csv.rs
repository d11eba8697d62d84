//! Runs as CSV: one row a trial, with the same columns whatever was run, or one row a result of `doctor` or a group of ranks.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Result, bail};
use serde::Serialize;

use crate::analysis::stacks::whereabouts;
use crate::journal::plan::RunKind;
use crate::journal::run::Run;
use crate::model::doctor_report::Status;
use crate::model::factor::{Factor, Level};
use crate::model::hostlist;
use crate::model::phase::Phase;
use crate::model::snapshot::RankGroup;
use crate::model::text::printable;
use crate::model::trial::Trial;
use crate::report::cell::level_name;
use crate::report::sections::rerun::Reruns;

const FACTORS: [Factor; 9] = [
    Factor::Variant,
    Factor::Location,
    Factor::Cache,
    Factor::Nodes,
    Factor::Ranks,
    Factor::Env,
    Factor::Wrap,
    Factor::Workload,
    Factor::Run,
];
const PHASES: [Phase; 9] = [
    Phase::Loading,
    Phase::Main,
    Phase::Storm,
    Phase::Peers,
    Phase::Init,
    Phase::FirstCollective,
    Phase::Workload,
    Phase::Finalize,
    Phase::Exit,
];
/// After all other columns, which scripts may count.
const OF_PYTORCH: [Phase; 3] = [Phase::Imports, Phase::Gpu, Phase::Compiling];
const BEFORE_FACTORS: [&str; 4] = ["directory", "trial", "round", "started"];
const BEFORE_PHASES: [&str; 6] = ["job", "filesystem", "cache_state", "outcome", "failed", "wall_s"];
const AFTER_PHASES: [&str; 7] = ["cause", "first_rank", "first_node", "summary", "error", "output", "rerun"];
const OF_CHECKS: [&str; 7] = ["directory", "started", "check", "status", "nodes", "detail", "advice"];
const OF_GROUPS: [&str; 9] =
    ["directory", "taken", "ranks", "nodes", "suspect", "moving", "call", "blocked_on", "where"];

type Writer = csv::Writer<Vec<u8>>;

/// What the rows are: "trials", "checks" or "groups". `None` if `runs` mix them.
pub(crate) fn contents(runs: &[&Run]) -> Option<&'static str> {
    let rows = |run: &&Run| match run.kind() {
        RunKind::Watch => "groups",
        _ if run.checkup.is_some() => "checks",
        _ => "trials",
    };
    let first = runs.first().map_or("trials", rows);
    runs.iter().all(|run| rows(run) == first).then_some(first)
}

/// The trials, the checks or the groups of ranks of all `runs`. What is unknown is empty.
pub fn render(runs: &[&Run]) -> Result<String> {
    let mut writer = Writer::from_writer(Vec::new());
    match contents(runs) {
        Some("checks") => checks(&mut writer, runs),
        Some("groups") => groups(&mut writer, runs),
        Some(_) => trials(&mut writer, runs),
        None => bail!("doctor's checks, snapshots and the trials of a run have other columns. Make a CSV file of each"),
    }?;
    Ok(String::from_utf8(writer.into_inner()?)?)
}

fn groups(writer: &mut Writer, runs: &[&Run]) -> Result<()> {
    writer.write_record(OF_GROUPS)?;
    for (run, snapshot) in runs.iter().flat_map(|run| run.snapshots.iter().map(move |snapshot| (run, snapshot))) {
        for RankGroup { ranks, nodes, position, .. } in &snapshot.groups {
            let row: [String; OF_GROUPS.len()] = [
                run.plan.dir.to_string(),
                snapshot.taken.clone(),
                hostlist::ranges(ranks.iter().copied()),
                hostlist::fold(nodes),
                ranks.first().is_some_and(|rank| snapshot.suspects.binary_search(rank).is_ok()).to_string(),
                position.moving.to_string(),
                position.call.clone().unwrap_or_default(),
                position.blocked_on.clone().unwrap_or_default(),
                whereabouts(position),
            ];
            writer.write_record(row.map(|field| as_text(&field)))?;
        }
    }
    Ok(())
}

/// A check has a row for each group of nodes that fared alike.
fn checks(writer: &mut Writer, runs: &[&Run]) -> Result<()> {
    writer.write_record(OF_CHECKS)?;
    for run in runs {
        let dir = run.plan.dir.to_string();
        for check in run.checkup.iter().flat_map(|checkup| &checkup.checks) {
            for group in &check.groups {
                let advice = if group.status >= Status::Warn { check.advice.join(" ") } else { String::new() };
                let row: [_; OF_CHECKS.len()] = [
                    &dir,
                    &run.plan.started,
                    &check.id,
                    &group.status.to_string(),
                    &group.nodes,
                    &group.detail,
                    &advice,
                ];
                writer.write_record(row.map(|field| as_text(field)))?;
            }
        }
    }
    Ok(())
}

fn trials(writer: &mut Writer, runs: &[&Run]) -> Result<()> {
    let heading = |phase| format!("{}_s", stored_name(phase).replace('-', "_"));
    let headings = (BEFORE_FACTORS.map(String::from).into_iter())
        .chain(FACTORS.map(|factor| factor.to_string()))
        .chain(BEFORE_PHASES.map(String::from))
        .chain(PHASES.map(heading))
        .chain(AFTER_PHASES.map(String::from))
        .chain(OF_PYTORCH.map(heading));
    writer.write_record(headings)?;
    for run in runs {
        let reruns = Reruns::of(run);
        for trial in &run.trials {
            writer.write_record(row(run, trial, &reruns).map(|field| as_text(&field.unwrap_or_default())))?;
        }
    }
    Ok(())
}

fn row(run: &Run, trial: &Trial, reruns: &Reruns) -> impl Iterator<Item = Option<String>> {
    let (seen, cell) = (&trial.seen, run.plan.cells.get(trial.cell));
    let location = cell.and_then(|cell| run.locations.get(level_name(cell, Factor::Location)));
    let level = |factor| match cell?.get(&factor)? {
        Level::Count(count) => Some(count.to_string()),
        Level::Name(name) => Some(name.clone()),
    };
    let time = |seconds: f64| format!("{seconds:.6}");
    let first = seen.first_failure.as_ref();
    let identity: [_; BEFORE_FACTORS.len()] = [
        Some(run.plan.dir.to_string()),
        Some(trial.number.to_string()),
        Some(trial.round.to_string()),
        date(trial.started),
    ];
    let result: [_; BEFORE_PHASES.len()] = [
        run.search.jobs.get(&trial.number).cloned(),
        location.and_then(|location| Some(location.filesystem.as_ref()?.kind.clone())),
        seen.cache.map(stored_name),
        Some(trial.outcome.to_string()),
        Some(u8::from(trial.outcome.is_failure()).to_string()),
        Some(time(trial.wall_s)),
    ];
    let evidence: [_; AFTER_PHASES.len()] = [
        seen.causes.first().map(|cause| cause.id.clone()),
        first.map(|first| first.rank.to_string()),
        first.map(|first| first.node.clone()),
        seen.summary.clone(),
        seen.errors.first().cloned(),
        seen.output.clone(),
        trial.outcome.is_failure().then(|| reruns.line(trial)).flatten(),
    ];
    let phase = |phase: Phase| seen.phases.get(&phase).or(seen.phases.get(&phase.without_mpi())).copied().map(time);
    let (phases, last) = (PHASES.map(phase), OF_PYTORCH.map(phase));
    identity.into_iter().chain(FACTORS.map(level)).chain(result).chain(phases).chain(evidence).chain(last)
}

fn stored_name(variant: impl Serialize) -> String {
    serde_json::to_value(variant).ok().and_then(|name| name.as_str().map(String::from)).unwrap_or_default()
}

fn date(since_1970: f64) -> Option<String> {
    // RFC 3339 ends with the year 9999.
    let span = Duration::try_from_secs_f64(since_1970).ok().filter(|_| since_1970 < 2.5e11)?;
    Some(humantime::format_rfc3339_millis(UNIX_EPOCH + span).to_string())
}

/// Prefixes `'` to a field that a spreadsheet would take for a formula, which CSV's quoting does not prevent.
fn as_text(field: &str) -> String {
    let field = printable(field);
    if field.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{field}") } else { field }
}
