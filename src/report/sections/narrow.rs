//! A search's result, as a page and as JSON.

use serde_json::{Value, json};

use super::failures;
use super::narrow_words::{self, assignments};
use crate::config::plan_file;
use crate::config::settings::{Rounds, Settings};
use crate::journal::FORMAT;
use crate::journal::run::{Ending, Run};
use crate::journal::search::{Conclusion, CureResult, Found, Goal, SearchResult, Target};
use crate::launch::env_line;
use crate::model::failure_count::FailureCount;
use crate::model::text::{OsText, counted, shell_line, shell_word};
use crate::report::formats::page::{Column, Page};

/// The JSON lists every item.
const LISTED: usize = 20;
const NOTHING_FAILED: &str = "Nothing to narrow: no trial of this run failed.";

/// The report on a run in which nothing failed.
pub fn nothing_failed(target: Target) -> (String, Value) {
    let json = json!({"format": FORMAT, "for": target, target.to_string(): null, "summary": [NOTHING_FAILED]});
    (format!("{NOTHING_FAILED}\n"), json)
}

/// What the search found, if the search answered the question.
pub(crate) fn answer(run: &Run) -> Option<Value> {
    match &run.search.result.as_ref().filter(|result| result.is_answer())?.found {
        Found::Ranks(size) => Some(json!(size.ranks)),
        Found::Nodes(nodes) => Some(json!(nodes.needed.as_ref().unwrap_or(&nodes.job))),
        Found::Files(set) => Some(json!(set.files)),
        Found::Cure(remedy) => Some(json!({"env": remedy.env, "launch": launch_line(run, remedy)})),
        Found::Nothing => None,
    }
}

/// Only an answer fills the field that is named after the target.
pub fn json(run: &Run, goal: &Goal) -> Value {
    let result = run.search.result.as_ref();
    json!({
        "format": FORMAT,
        "for": goal.target,
        goal.target.to_string(): answer(run),
        "summary": narrow_words::sentences(run, goal),
        "conclusion": result.map_or(Conclusion::Stopped, |result| result.conclusion),
        "failing": result.map(|result| result.failing),
        "found": result.map(|result| &result.found),
        "command": result.and_then(|result| result.command.as_ref()),
        "copy_control": run.copy_controls.last(),
        "cell": run.plan.cells.first(),
        "launches": run.launches.total(),
        "warnings": run.warnings,
        "ending": run.ending,
        "run": goal.run,
        "search": run.plan.dir,
    })
}

fn launch_line(run: &Run, remedy: &CureResult) -> Option<String> {
    let pairs: Vec<_> = remedy.env.clone()?.into_iter().collect();
    Some(env_line(run.plan.software.first()?.launcher_kind, &pairs))
}

/// The report, for a terminal of `width` columns or else for a file.
pub fn text(run: &Run, goal: &Goal, width: Option<usize>) -> String {
    let mut page = Page::new(width);
    write(&mut page, run, goal);
    page.finish()
}

pub(crate) fn write(page: &mut Page, run: &Run, goal: &Goal) {
    narrow_words::sentences(run, goal).iter().for_each(|sentence| page.prose(0, sentence));
    let result = run.search.result.as_ref();
    match result.map(|result| &result.found) {
        Some(Found::Files(set)) => {
            if set.files.len() > 1 {
                files(page, "The files:", &set.files);
            }
            files(page, "These came from there too, by a path that could not be changed:", &set.came_along);
        }
        Some(Found::Cure(remedy)) => cure(page, run, remedy),
        _ => {}
    }
    if !run.warnings.is_empty() {
        page.heading("Notes");
        run.warnings.iter().for_each(|warning| page.prose(1, warning));
    }
    failures::of_search(page, run);
    page.implied_heading("This search");
    footer(page, run, result);
}

fn files(page: &mut Page, heading: &str, files: &[OsText]) {
    if !files.is_empty() {
        page.heading(heading);
    }
    files.iter().take(LISTED).for_each(|file| page.verbatim(1, &file.to_string()));
    if files.len() > LISTED {
        page.prose(1, &format!("and {} more", files.len() - LISTED));
    }
}

fn cure(page: &mut Page, run: &Run, remedy: &CureResult) {
    if let Some(line) = launch_line(run, remedy) {
        page.heading("Launch with:");
        page.verbatim(1, &format!("{line} ..."));
    }
    if !remedy.retests.is_empty() {
        let failed = |tally: FailureCount| (tally.trials > 0).then(|| format!("{}/{}", tally.failures, tally.trials));
        page.gap();
        page.table(
            &[Column::words("workload", remedy.retests.iter().map(|retest| retest.workload.clone()))],
            &[
                Column::figures("failed with it", remedy.retests.iter().map(|retest| failed(retest.with))),
                Column::figures("without", remedy.retests.iter().map(|retest| failed(retest.without))),
            ],
        );
    }
    if !remedy.rejected.is_empty() {
        page.heading("Rejected");
    }
    for rejected in remedy.rejected.iter().take(LISTED) {
        let why = match &rejected.workload {
            None => "still fails".to_owned(),
            Some(workload) if rejected.harmful => format!("breaks the {workload} workload, which passes without it"),
            Some(workload) => format!("cures the failure, but fails in the {workload} workload"),
        };
        page.prose(1, &format!("{}: {why}", assignments(&rejected.env)));
    }
    if remedy.rejected.len() > LISTED {
        page.prose(1, &format!("and {} more", remedy.rejected.len() - LISTED));
    }
}

fn footer(page: &mut Page, run: &Run, result: Option<&SearchResult>) {
    let levels = run.plan.cells.iter().flatten().filter(|(_, level)| **level != "".into());
    let levels: Vec<String> = levels.map(|(factor, level)| format!("{factor} {level}")).collect();
    page.prose(0, &format!("Set-up: {}.", levels.join(", ")));
    if let Some(trial) = run.trials.iter().rfind(|trial| trial.outcome.is_failure()) {
        let summary = trial.seen.summary.as_ref().map(|summary| format!(": {summary}")).unwrap_or_default();
        let output = trial.seen.output.as_ref().map(|file| format!(" ({file})")).unwrap_or_default();
        page.prose(0, &format!("Last failure: trial {}, {}{summary}{output}.", trial.number, trial.outcome));
    }
    let dir = shell_word(&run.plan.dir);
    page.prose(0, &format!("{}, kept in {dir}", counted(run.launches.total(), "launch")));
    if run.ending != Some(Ending::Complete) {
        page.verbatim(0, &format!("Resume: launchprobe narrow --resume {dir}"));
    }
    if let Some(command) = result.and_then(|result| result.command.as_ref()) {
        // Only a search can choose the nodes of a launch, or where each of its files comes from.
        let is_search = command.starts_with("launchprobe narrow");
        let launch = plan_file::flags(&Settings { rounds: Rounds::default(), ..run.plan.settings.clone() });
        if let Some(flags) = launch.ok().filter(|_| is_search) {
            let cwd = shell_word(&run.plan.cwd);
            page.verbatim(0, &format!("Reproduce: cd {cwd} && launchprobe run {}", shell_line(flags)));
        }
        page.verbatim(0, &format!("{}: {command}", if is_search { "Confirm the answer" } else { "Reproduce" }));
    }
}
