//! What a reader must know before trusting the trials, in three degrees.

use std::collections::{BTreeMap, BTreeSet};

use crate::journal::plan::RunKind;
use crate::journal::run::{Discovery, Ending, Run};
use crate::model::factor::{Factor, IN_PLACE, Level, varied};
use crate::model::location::CacheState;
use crate::model::outcome::Outcome;
use crate::model::text::{OsText, counted, printable, seconds};
use crate::model::trial::Trial;
use crate::report::cell::{CellReport, level_name};

const LISTED_LEAKS: usize = 5;

/// Failures outside the trials. Any such failure keeps a run from being healthy, even if no trial failed.
pub(crate) fn doubts(run: &Run, cells: &[CellReport]) -> Vec<String> {
    let retired = run
        .retired
        .iter()
        .map(|retired| format!("Location {} could not be used: {}.", retired.location, retired.reason));
    // Discovery runs the program unchanged, so only an unchanged cell can show that the failure has stopped.
    let is_unchanged = |cell: &CellReport| {
        let is_plain = |factor| level_name(&cell.summary.factors, factor).is_empty();
        location(cell) == IN_PLACE && is_plain(Factor::Env) && is_plain(Factor::Wrap)
    };
    let no_trial_failed = cells.iter().any(|cell| cell.summary.trials > 0 && is_unchanged(cell))
        && cells.iter().all(|cell| cell.summary.failures == 0);
    let failed = run.discoveries.iter().filter(|discovery| no_trial_failed && discovery.launch.outcome.is_failure());
    let alone = failed.filter(|discovery| !fails_under_discovery(run, discovery)).take(1).map(|discovery| {
        let same = || run.discoveries.iter().filter(|other| other.variant == discovery.variant);
        let size = format!("on {}", counted(discovery.ranks, "rank"));
        let other_cause = match same().any(|other| !other.launch.outcome.is_failure()) {
            true => String::new(),
            false if is_a_cells_size(run, discovery) => ", unless the program cannot run under ptrace".to_owned(),
            false => format!(", unless the program cannot run under ptrace or {size}"),
        };
        format!(
            "Only the first launch, which was for discovery, failed ({}). That is the sign of a first-run fault, which \
             'launchprobe firstrun' tests{other_cause}.",
            how(discovery),
        )
    });
    retired.chain(alone).map(|sentence| printable(&sentence)).collect()
}

fn how(discovery: &Discovery) -> String {
    format!("{}: {}", discovery.launch.outcome, discovery.launch.seen.summary.as_deref().unwrap_or("no detail"))
}

fn is_a_cells_size(run: &Run, discovery: &Discovery) -> bool {
    run.plan.cells.iter().any(|cell| cell.get(&Factor::Ranks) == Some(&Level::Count(discovery.ranks)))
}

/// Whether a discovery launch was repeated, and failed each time.
fn fails_under_discovery(run: &Run, discovery: &Discovery) -> bool {
    let same = || run.discoveries.iter().filter(|other| other.variant == discovery.variant);
    same().count() > 1 && same().all(|other| other.launch.outcome.is_failure())
}

/// The sentence for a program whose first launch passed in place, and whose every later launch failed.
pub(crate) fn left_state(run: &Run) -> Option<String> {
    let program = &run.plan.settings.program;
    let mut launches = run.discoveries.iter().map(|discovery| &discovery.launch).chain(&run.trials);
    let is_unchanged = |trial: &Trial| {
        let cell = &run.plan.cells[trial.cell];
        let is_plain = |factor| level_name(cell, factor).is_empty();
        let has_its_size =
            run.discoveries.first().is_none_or(|it| cell.get(&Factor::Ranks) == Some(&Level::Count(it.ranks)));
        level_name(cell, Factor::Location) == IN_PLACE
            && is_plain(Factor::Env)
            && is_plain(Factor::Wrap)
            && has_its_size
    };
    let is_so = !program.is_built_in()
        && !program.has_fresh_workdir()
        && !launches.next()?.outcome.is_failure()
        && launches.all(|launch| launch.outcome.is_failure())
        && run.trials.iter().filter(|trial| trial.outcome.is_failure() && is_unchanged(trial)).count() > 1;
    is_so.then(|| {
        "The first launch passed and every later one failed, so the first probably left state behind, such as a file or \
         a port in use. Give each launch an empty directory with --workdir fresh, or clean up with --before."
            .to_owned()
    })
}

/// What the run set out to test, and did not. That too keeps it from being healthy.
pub(crate) fn untested(run: &Run, cells: &[CellReport]) -> Vec<String> {
    let mut sentences = Vec::new();
    if let Some(locations) = locations(cells, |cell| cell.major_leak) {
        sentences.push(format!(
            "On {locations}, the executable or a main library was loaded from outside the copy, so those trials do not test their location."
        ));
    }
    let is_empty = |cell: &CellReport| !cell.major_leak && cell.staging.is_some_and(|copy| copy.files == 0);
    if let Some(locations) = locations(cells, is_empty) {
        sentences.push(format!("On {locations}, no file was copied, so those trials do not test their location."));
    }
    if let Some(how) = run.trials.iter().find_map(|trial| trial.seen.misplaced.as_ref()) {
        sentences.push(format!("{how}, so those trials do not test their size. Check --launcher-args."));
    }
    // One cell is the user's job as it is. Only a comparison of locations or caches is spoilt.
    let compares_files =
        varied(&run.plan.cells).iter().any(|factor| [Factor::Location, Factor::Cache].contains(factor));
    let always_cached = run.trials.iter().all(|trial| trial.seen.file_cache.is_some() || trial.outcome.is_failure());
    sentences.extend(file_cache(run).filter(|_| compares_files && always_cached));
    let untried = cells.iter().filter(|cell| cell.summary.trials == 0).count();
    if (1..cells.len()).contains(&untried) && run.kind() != RunKind::FirstRun {
        sentences.push(format!("{untried} of the {} had no trial.", counted(cells.len(), "set-up")));
    }
    if run.unread_lines > 0 {
        let lines = counted(run.unread_lines, "line");
        sentences.push(format!("{lines} of the journal could not be read, and may hold failures."));
    }
    if let Some(Ending::Error(error)) = &run.ending {
        sentences.push(format!("The run stopped early: {error}."));
    }
    sentences.iter().map(|sentence| printable(sentence)).collect()
}

fn file_cache(run: &Run) -> Option<String> {
    let name = run.trials.iter().find_map(|trial| trial.seen.file_cache.as_deref())?;
    let without = match name {
        "Spindle" => "Compare with and without it by --try SPINDLE_FLUXOPT=disable, or leave it out of the launch line",
        _ => "Take its mount out of PYTHONPATH, PATH and LD_LIBRARY_PATH, or name that mount with --at DIR,existing",
    };
    Some(format!(
        "{name} served the ranks' files from its own cache, which makes locations, and cold and warm, look alike. {without}."
    ))
}

/// Sentences that belong with the verdict, but do not change the verdict.
pub(crate) fn qualifications(run: &Run) -> Vec<String> {
    let mut sentences = Vec::new();
    let all_passed = run.trials.iter().all(|trial| !trial.outcome.is_failure());
    if let Some(discovery) = run.discoveries.iter().find(|it| all_passed && fails_under_discovery(run, it)) {
        let size = if is_a_cells_size(run, discovery) {
            String::new()
        } else {
            format!(", or its size of {}", counted(discovery.ranks, "rank"))
        };
        sentences.push(format!(
            "Discovery's tracing{size} makes the program fail ({}), as it does one that is built with a sanitizer. Trials \
             run without it, and --no-discover leaves it out.",
            how(discovery)
        ));
    }
    let program = &run.plan.settings.program;
    let all_ended = |how: &[Outcome]| {
        !run.trials.is_empty()
            && !program.is_built_in()
            && run.trials.iter().all(|trial| how.contains(&trial.outcome))
            && run.discoveries.iter().all(|discovery| discovery.launch.outcome.is_failure())
    };
    if all_ended(&[Outcome::Failed]) {
        let input = if program.stdin.is_none() { " Its standard input is empty without --stdin." } else { "" };
        sentences.push(format!("No launch worked, so check the program's arguments and inputs first.{input}"));
    } else if all_ended(&[Outcome::Hung, Outcome::TimedOut]) {
        sentences.push(match program.pass_on {
            None => "No launch ended. If the program only runs for long, give --pass-on a line that it prints once it has started.",
            Some(_) => "No line matched --pass-on. If the program holds its output back, try `stdbuf -oL` before it, or `python -u`.",
        }.into());
    }
    sentences.extend(match &run.ending {
        Some(Ending::Complete | Ending::Error(_)) => None,
        Some(Ending::Interrupted) => Some("The run was interrupted.".into()),
        Some(Ending::OutOfTime) => {
            let last = run.cut_short.as_ref().map(|cut_short| &cut_short.launch).and_then(|launch| {
                Some(format!(
                    " Its last launch had run for {}, with {}.",
                    seconds(launch.wall_s),
                    launch.seen.summary.as_ref()?
                ))
            });
            Some(format!("The run stopped early, as its time was up.{}", last.unwrap_or_default()))
        }
        // A single launch is a way to run, and no run that was cut short.
        Some(Ending::LaunchLimit) if run.plan.settings.rounds.max_launches == Some(1) => None,
        Some(Ending::LaunchLimit) => {
            Some(format!("The run stopped at its limit of {}.", counted(run.launches.total(), "launch")))
        }
        None => Some("The run has not ended: it was killed, or is still going.".into()),
    });
    sentences.iter().map(|sentence| printable(sentence)).collect()
}

/// The caveats that are neither doubts nor qualifications.
pub(crate) fn warnings(run: &Run, cells: &[CellReport]) -> Vec<String> {
    let mut warnings = run.warnings.clone();
    let not_cold = [
        (CacheState::Impossible, "the filesystem is memory, so the files stayed cached in the cold trials too"),
        (
            CacheState::Unverifiable,
            "cold trials may have been warm: the kernel does not say whether these files left its cache",
        ),
        (CacheState::Partial, "some files stayed cached in the cold trials, such as those that another process uses"),
    ];
    for (state, meaning) in not_cold {
        let is_so = |cell: &CellReport| {
            cell.cache_state == Some(state) && level_name(&cell.summary.factors, Factor::Cache) != "warm"
        };
        warnings.extend(locations(cells, is_so).map(|locations| format!("On {locations}, {meaning}.")));
    }
    let is_not_fresh = |cell: &CellReport| {
        level_name(&cell.summary.factors, Factor::Cache) == "fresh" && cell.staging.is_none() && cell.summary.trials > 0
    };
    let not_fresh = locations(cells, is_not_fresh);
    warnings.extend(not_fresh.map(|locations| format!("On {locations}, nothing is copied, so fresh trials ran cold.")));
    warnings.extend(leaks(cells));
    warnings.extend(file_cache(run).filter(|sentence| !untested(run, cells).contains(sentence)));
    for location in run.locations.values() {
        let missing = location.abilities.iter().filter_map(|ability| Some((&ability.name, ability.error.as_ref()?)));
        warnings.extend(missing.map(|(name, error)| format!("On {}, {name} does not work: {error}.", location.name)));
    }
    warnings.extend(trials_notes(run));
    let lost = run.trials.iter().fold(0u64, |sum, trial| sum.saturating_add(trial.seen.lost_records));
    if lost > 0 {
        warnings.push(format!("{} from the ranks did not arrive, so some times are missing.", counted(lost, "record")));
    }
    warnings
}

/// The warnings for a short report, the gravest first. The others qualify figures that such a report does not show.
pub(crate) fn pressing(run: &Run, cells: &[CellReport]) -> Vec<String> {
    let leaks = if cells.iter().any(|cell| cell.major_leak) { leaks(cells) } else { Vec::new() };
    let file_cache = file_cache(run).filter(|sentence| !untested(run, cells).contains(sentence));
    // What happened to the user's files is noted last.
    let mut own = run.warnings.iter().rev().cloned();
    own.next().into_iter().chain(leaks).chain(file_cache).chain(trials_notes(run)).chain(own).collect()
}

fn trials_notes(run: &Run) -> BTreeSet<String> {
    run.trials.iter().flat_map(|trial| &trial.seen.notes).cloned().collect()
}

fn leaks(cells: &[CellReport]) -> Vec<String> {
    let mut by_location: BTreeMap<&str, BTreeSet<&OsText>> = BTreeMap::new();
    for cell in cells.iter().filter(|cell| !cell.leaks.is_empty()) {
        by_location.entry(location(cell)).or_default().extend(&cell.leaks);
    }
    let mut by_files: BTreeMap<BTreeSet<&OsText>, Vec<&str>> = BTreeMap::new();
    by_location.into_iter().for_each(|(location, files)| by_files.entry(files).or_default().push(location));
    let listed = by_files.into_iter().map(|(files, locations)| {
        let listed: String = files.iter().take(LISTED_LEAKS).map(|file| format!("\n  {file}")).collect();
        let more = if files.len() > LISTED_LEAKS { "\n  (--format json lists them all)" } else { "" };
        format!(
            "On {}, {} came from outside the copy:{listed}{more}",
            locations.join(", "),
            counted(files.len(), "file")
        )
    });
    let passed = |cell: &CellReport| cell.summary.trials > cell.summary.failures;
    let unknown = locations(cells, |cell| location(cell) != IN_PLACE && passed(cell) && !cell.leaks_observed);
    listed
        .chain(unknown.map(|locations| format!("On {locations}, whether anything came from outside the copy is unknown: no rank's loading was observed.")))
        .collect()
}

fn location<'a>(cell: &'a CellReport) -> &'a str {
    level_name(&cell.summary.factors, Factor::Location)
}

/// The locations of the cells that `select` picks, if there are any.
fn locations(cells: &[CellReport], select: impl Fn(&CellReport) -> bool) -> Option<String> {
    let mut seen = BTreeSet::new();
    let names: Vec<&str> =
        cells.iter().filter(|cell| select(cell)).map(location).filter(|name| seen.insert(*name)).collect();
    let names = names.into_iter().map(|name| if name == IN_PLACE { "the original's filesystem" } else { name });
    Some(names.collect::<Vec<_>>().join(", ")).filter(|names| !names.is_empty())
}
