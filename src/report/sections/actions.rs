//! What to do about a run's findings, as commands that work when they are pasted.

use std::collections::BTreeSet;

use super::{advice, compile_caches};
use crate::analysis::timing::payoff::launches_to_break_even;
use crate::analysis::{Failure, Slowdown, Verdict, covers};
use crate::config::plan_file;
use crate::config::settings::{Compare, Launch, Program, Settings};
use crate::journal::run::{Ending, Run};
use crate::journal::search::{Found, Target};
use crate::model::factor::{Factor, IN_PLACE, Level};
use crate::model::hostlist;
use crate::model::outcome::Outcome;
use crate::model::text::{counted, seconds, shell_line, shell_word};
use crate::report::cell::{CellReport, level_name};
use crate::report::formats::page::Page;
use crate::report::summary::Summary;

const SHOWN: usize = 3;

/// A sentence, and the lines that carry it out.
pub(crate) struct Action {
    text: String,
    commands: Vec<String>,
}

fn action(text: impl Into<String>, commands: impl IntoIterator<Item = String>) -> Action {
    Action { text: text.into(), commands: commands.into_iter().collect() }
}

pub(crate) fn section(page: &mut Page, summary: &Summary) {
    let actions = of(summary);
    if !actions.is_empty() {
        page.heading("What to do");
        write(page, &actions);
    }
}

pub(crate) fn write(page: &mut Page, actions: &[Action]) {
    for action in actions {
        page.prose(1, &action.text);
        action.commands.iter().for_each(|command| page.verbatim(2, command));
    }
}

/// The last search of each kind that found an answer.
pub(crate) fn answers(run: &Run) -> impl Iterator<Item = &Run> {
    let has_answer = |search: &&Run| search.search.result.as_ref().is_some_and(|result| result.is_answer());
    let last = move |target| {
        run.searches
            .iter()
            .filter(has_answer)
            .rfind(|it| it.search.goal.as_ref().is_some_and(|goal| goal.target == target))
    };
    [Target::Nodes, Target::Ranks, Target::Files, Target::Cure].into_iter().filter_map(last)
}

/// The surest first, and last the step that would tell more.
pub(crate) fn of(summary: &Summary) -> Vec<Action> {
    let mut actions: Vec<Action> =
        bad_nodes(summary).into_iter().chain(found_cure(summary)).chain(stale_lock(summary)).collect();
    let is_cured = !actions.is_empty();
    actions.extend(summary.failures().take(1).flat_map(|failure| avoid(summary, failure)));
    actions.extend(for_cause(summary).filter(|_| !is_cured));
    if !summary.source.trials.iter().any(|trial| trial.outcome.is_failure()) {
        let slow = summary.slowdowns().find(|slow| slow.node.is_none());
        actions.extend(slow.and_then(|slow| start_elsewhere(summary, slow)));
        let is_staged = slow.is_some() && !actions.is_empty();
        let focus = summary.startup.as_ref().and_then(|overview| overview.cells.get(overview.focus));
        let advice = focus.into_iter().flat_map(|cell| &cell.advice).find(|it| !is_staged || it.id.ends_with("path"));
        let is_own = !summary.source.plan.settings.program.is_built_in();
        actions.extend(advice.filter(|_| is_own).map(|advice| action(&advice.text, None)));
    }
    let caches = compile_caches::to_nodes(summary.source);
    actions.extend(caches.map(|line| action("Keep compiled kernels off the shared filesystem:", Some(line))));
    let next = next_step(summary);
    actions.truncate(SHOWN - usize::from(next.is_some()));
    actions.extend(next);
    actions
}

/// `launchprobe WORDS`, with the run's program and its way of launching, from the directory that the run had.
fn with_program(summary: &Summary, words: &str, compare: Compare) -> Option<String> {
    let plan = &summary.source.plan;
    let launch = Launch { ranks: Vec::new(), nodes: Vec::new(), ..plan.settings.launch.clone() };
    let (program, staging) = match words {
        "doctor" => (Program { argv: plan.settings.program.argv.clone(), ..Program::default() }, Default::default()),
        _ => (plan.settings.program.clone(), plan.settings.staging.clone()),
    };
    let flags =
        shell_line(plan_file::flags(&Settings { compare, launch, program, staging, ..Settings::default() }).ok()?);
    Some(format!("cd {} && launchprobe {words} {flags}", shell_word(&plan.cwd)).trim_end().to_owned())
}

fn bad_nodes(summary: &Summary) -> Option<Action> {
    let searched = answers(summary.source).filter_map(|search| match &search.search.result.as_ref()?.found {
        Found::Nodes(set) => set.needed.as_ref(),
        _ => None,
    });
    let failing = summary.failures().filter_map(|failure| failure.node.as_ref());
    let slow = summary.slowdowns().filter_map(|slow| slow.node.as_ref());
    let nodes: BTreeSet<_> = searched.flatten().chain(failing).chain(slow).collect();
    let nodes = Some(hostlist::fold(nodes)).filter(|nodes| !nodes.is_empty())?;
    let environments = &summary.source.plan.surroundings.environments;
    Some(match environments.iter().any(|env| env.variables.contains_key("SLURM_JOB_ID")) {
        true => action(
            format!("Exclude {nodes} in your job script, and tell the site:"),
            [format!("#SBATCH --exclude={nodes}")],
        ),
        false => action(format!("Exclude {nodes} from your jobs, and tell the site."), None),
    })
}

fn found_cure(summary: &Summary) -> Option<Action> {
    let env = answers(summary.source).find_map(|search| match &search.search.result.as_ref()?.found {
        Found::Cure(remedy) => remedy.env.as_ref(),
        _ => None,
    })?;
    Some(action("Set what cured it in the search:", [format!("export {}", super::narrow_words::assignments(env))]))
}

fn stale_lock(summary: &Summary) -> Option<Action> {
    let lock = summary.compile_caches.iter().find_map(|cache| cache.stale_lock.as_ref())?;
    Some(action("Unless another job is compiling there, delete the lock:", [format!("rm {}", shell_word(lock))]))
}

/// The quickest cell that passed every trial, tested what it is named for, and is like `bad` in all but `factor`.
fn good_twin<'a>(summary: &'a Summary, bad: &CellReport, factor: Factor) -> Option<&'a CellReport<'a>> {
    let is_twin = |cell: &&CellReport| {
        cell.summary
            .factors
            .iter()
            .all(|(other, level)| (*other == factor) != (bad.summary.factors.get(other) == Some(level)))
    };
    let good = summary
        .cells
        .iter()
        .filter(is_twin)
        .filter(|it| it.summary.trials > 0 && it.summary.failures == 0 && !it.major_leak);
    good.min_by(|a, b| a.summary.wall_s.median.unwrap_or(0.0).total_cmp(&b.summary.wall_s.median.unwrap_or(0.0)))
}

/// What the run itself showed to work.
fn avoid(summary: &Summary, failure: &Failure) -> Vec<Action> {
    let failing = summary.cells.iter().filter(|cell| covers(&failure.when, &cell.summary.factors));
    let Some(bad) = failing.max_by_key(|cell| cell.summary.failures).filter(|_| failure.copy.is_none()) else {
        return Vec::new();
    };
    let for_factor = |&factor: &Factor| {
        let own = level_name(&bad.summary.factors, factor);
        let good = good_twin(summary, bad, factor).map(|cell| level_name(&cell.summary.factors, factor));
        Some(match (factor, good?) {
            (Factor::Location, IN_PLACE) => {
                action(format!("Keep the program where it is installed, and off {own}."), None)
            }
            (Factor::Location, name) => {
                let words = format!("stage --to {}", shell_word(&summary.source.locations.get(name)?.dir));
                action(
                    format!("Run from a copy on {name}, where it worked:"),
                    with_program(summary, &words, Compare::default()),
                )
            }
            (Factor::Env, "") => action(format!("Run without {own}."), None),
            (Factor::Env, settings) => action("Set what made it work:", [format!("export {settings}")]),
            (Factor::Wrap, "") => {
                let compare = Compare { wrap: vec![own.parse().ok()?], ..Compare::default() };
                action("See what the ranks cannot do under that command:", with_program(summary, "doctor", compare))
            }
            (Factor::Wrap, command) => action(format!("Start the program under `{command}`, where it worked."), None),
            (Factor::Variant, name) => {
                let variant = summary.source.plan.settings.compare.variant.iter().find(|variant| variant.name == name);
                action("Use the software with which it worked.", variant.map(|variant| variant.lines.clone()))
            }
            (Factor::Run, _) => {
                action("Start a short launch at the top of the job, and show the site this report.", None)
            }
            _ => return None,
        })
    };
    failure.when.keys().filter_map(for_factor).collect()
}

fn for_cause(summary: &Summary) -> Option<Action> {
    let (cause, (mpi, launcher)) = (summary.likely_cause()?, advice::audience_of(summary.software));
    let (text, command) = advice::first_change(&cause.id, &cause.evidence, mpi, launcher)?;
    Some(action(text, command))
}

/// The lines for a job script, where a location or a cold cache is what makes the start slow.
fn start_elsewhere(summary: &Summary, slow: &Slowdown) -> Option<Action> {
    let (run, program) = (summary.source, &summary.source.plan.settings.program);
    let cell = summary.cells.iter().find(|cell| covers(&slow.when, &cell.summary.factors))?;
    let is_local =
        |name: &str| run.locations.get(name).and_then(|it| it.filesystem.as_ref()).is_some_and(|it| it.node_local);
    let fast = match slow.against.get(&Factor::Location) {
        Some(Level::Name(name)) => Some(name.as_str()),
        _ if slow.against.contains_key(&Factor::Cache)
            && !is_local(level_name(&cell.summary.factors, Factor::Location)) =>
        {
            None
        }
        _ => return None,
    };
    if program.is_built_in() {
        return Some(action(
            "Install your programs on the faster filesystem, or pack them: launchprobe stage --help",
            None,
        ));
    }
    let copy = fast.filter(|name| *name != IN_PLACE);
    let to = copy.and_then(|name| run.locations.get(name)).map_or("/tmp/$USER".into(), |it| shell_word(&it.dir));
    let staging = copy.and_then(|name| run.staged.iter().rfind(|staged| staged.location == name));
    let pays =
        staging.and_then(|it| Some((it.seconds, launches_to_break_even(it.seconds, slow.slow_s - slow.fast_s)?)));
    let pays = pays.map(|(took, after)| {
        format!(" Copying took {}, which {} would repay.", seconds(took), counted(after, "launch"))
    });
    let launcher = summary.software.first().map_or("srun", |software| advice::command_of(software.launcher_kind));
    let place = copy.map_or("each node".to_owned(), str::to_owned);
    let start = format!(
        "{launcher} \"$(launchprobe stage --from start.pack --to {to} --format script)\" {}",
        shell_line(&program.argv[1..])
    );
    Some(action(
        format!(
            "Start from a copy on {place}: pack it once, then use the second line in each job.{}",
            pays.unwrap_or_default()
        ),
        [with_program(summary, "stage --pack start.pack", Compare::default())?, start.trim_end().to_owned()],
    ))
}

/// The search that the findings call for, unless it has been made or could not help.
fn search(summary: &Summary) -> Option<(Target, &'static str)> {
    // With the wrong launcher, or none that starts a rank, the trial's own message has the fix.
    let ran = |outcome| ![Outcome::WrongSize, Outcome::NotStarted].contains(&outcome);
    let failure = summary.failures().find(|failure| failure.copy.is_none())?;
    summary.failed_trials.iter().find(|trial| ran(trial.outcome))?;
    let depends_on = |factor| failure.when.contains_key(&factor);
    let failed = summary.cells.iter().filter(|cell| cell.summary.failures > 0);
    let can_shrink = !failed.into_iter().any(|cell| cell.summary.factors.get(&Factor::Ranks) == Some(&Level::Count(1)));
    let wanted = match () {
        () if failure.node.is_some() => (Target::Nodes, "Confirm the node:"),
        () if depends_on(Factor::Ranks) || depends_on(Factor::Nodes) => {
            (Target::Ranks, "Find the smallest job that fails:")
        }
        () if depends_on(Factor::Location) => (Target::Files, "Find the file that matters:"),
        () if !summary.causes.is_empty() || !summary.compile_caches.is_empty() => {
            (Target::Cure, "Search for a setting that cures it:")
        }
        () if can_shrink => (Target::Ranks, "Find the smallest job that fails:"),
        () => return None,
    };
    Some(wanted).filter(|_| {
        answers(summary.source).all(|search| search.search.goal.as_ref().is_none_or(|it| it.target != wanted.0))
    })
}

fn next_step(summary: &Summary) -> Option<Action> {
    // A first launch can be neither resumed nor repeated.
    let (source, run) = (Some(summary.source).filter(|run| run.is_resumable())?, shell_word(summary.run));
    let cap = source.plan.settings.rounds.max_launches;
    let more = summary.launches.total().saturating_add(5 * summary.cells.len() as u32 + 1);
    let resume =
        format!("launchprobe run --resume {run}{}", cap.map(|_| format!(" --max-launches {more}")).unwrap_or_default());
    if summary.ending != Some(&Ending::Complete) && summary.verdict != Verdict::Finding {
        return Some(action("Go on with more trials:", [resume]));
    }
    if let Some((target, text)) = search(summary) {
        return Some(action(text, [format!("launchprobe narrow {run} --for {target}")]));
    }
    let more = summary.questions.iter().filter_map(|question| question.more_rounds).max()?;
    let rounds = source.trials.iter().map(|trial| trial.round).max().unwrap_or(0).saturating_add(more);
    Some(action("Settle it with more trials:", [format!("{resume} --trials {rounds}")]))
}
