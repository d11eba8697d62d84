//! The verdict in plain words.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use super::finding::{Failure, Finding, Origin, Period, Question, Slowdown, Stretch, When};
use super::phrases::{Phrases, breakdown, list, percent, verb};
use super::stats::interval;
use super::summary::CellSummary;
use super::verdict::{Analysis, Verdict};
use crate::journal::controls::CopyFactor;
use crate::model::failure_count::FailureCount;
use crate::model::outcome::Outcome;
use crate::model::text::{counted, printable, seconds};

/// The JSON lists the remaining slowdowns.
const MAX_SLOWDOWNS: usize = 2;
const MAX_NODE_LIST: usize = 80;

impl Analysis {
    /// The verdict in plain words, the most important first. `filesystems` has each location's kind.
    pub fn sentences(&self, filesystems: &BTreeMap<String, String>) -> Vec<String> {
        let phrases = Phrases { cells: self.cells.iter().map(|cell| &cell.factors).collect(), filesystems };
        let tried: Vec<&CellSummary> = self.cells.iter().filter(|cell| cell.trials > 0).collect();
        let (mut failures, mut slowdowns) = (Vec::new(), Vec::new());
        for finding in &self.findings {
            match finding {
                Finding::Failure(failure) => failures.push(failure),
                Finding::Slowdown(slowdown) => slowdowns.push(slowdown),
            }
        }
        if self.verdict == Verdict::Unmeasured {
            return vec!["Nothing was measured: no trial finished.".to_owned()];
        }
        let mut lines = Vec::new();
        let alone = failures.len() == 1 && self.questions.iter().all(|question| question.tally.failures == 0);
        lines.extend(failures.iter().map(|one| failure(one, alone, &tried, &phrases)));
        lines.extend(failures.iter().filter_map(|one| one.untried_nodes.as_deref()).take(1).map(untried));
        lines.extend(self.origin.as_ref().map(origin));
        lines.extend(self.questions.iter().flat_map(|one| question(one, failures.is_empty(), &phrases)));
        lines.extend(slowdowns.iter().take(MAX_SLOWDOWNS).map(|one| slowdown(one, &phrases)));
        if let more @ 1.. = slowdowns.len().saturating_sub(MAX_SLOWDOWNS) {
            lines.push(format!("The JSON report has {}.", counted(more, "more slowdown")));
        }
        lines.extend((self.verdict == Verdict::Healthy).then(|| healthy(&tried)));
        if let noisy @ 1.. = tried.iter().filter_map(|cell| cell.outcomes.get(&Outcome::Noisy)).sum::<u32>() {
            lines.push(format!("{} passed but printed error lines.", counted(noisy, "trial")));
        }
        lines
    }
}

fn healthy(tried: &[&CellSummary]) -> String {
    let total: u32 = tried.iter().map(|cell| cell.trials).sum();
    let fewest = tried.iter().map(|cell| cell.trials).min().unwrap_or(0);
    let above = |trials| percent(interval(0, trials).high);
    let start = format!("No failure in {}.", counted(total, "trial"));
    match (tried.len(), fewest) {
        (1, 1) => format!("{start} One trial shows that it can work, not how often it does."),
        (_, 1) => format!("{start} One trial of a set-up shows that it can work, not how often it does."),
        _ => format!("{start} A fault in fewer than {} of a set-up's launches could still be missed.", above(fewest)),
    }
}

/// "27 of 60 trials (95% interval 32% to 58%)".
fn rate(tally: FailureCount, outcomes: &BTreeMap<Outcome, u32>) -> String {
    let bounds = interval(tally.failures, tally.trials);
    let (trials, how) = (counted(tally.trials, "trial"), breakdown(outcomes));
    format!(
        "{} of {trials}{how}, a rate of {} to {} (95% confidence)",
        tally.failures,
        percent(bounds.low),
        percent(bounds.high)
    )
}

fn failure(failure: &Failure, alone: bool, tried: &[&CellSummary], phrases: &Phrases) -> String {
    let Failure { when, node, period, tally, outcomes, elsewhere, .. } = failure;
    let is_whole = outcomes.values().sum::<u32>() == tally.failures;
    let (verb, how) = (verb(outcomes), if is_whole { breakdown(outcomes) } else { String::new() });
    let only = match elsewhere.failures {
        0 if alone && elsewhere.trials > 0 => " only",
        0 => "",
        _ => " more often",
    };
    if let Some(period) = period {
        let (stretch, rest) = stretch(period);
        return format!(
            "{verb}{only} {stretch}: {tally}{how}, against {elsewhere} {rest}. That follows the time, not a factor."
        );
    }
    let node = node.iter().map(|node| format!("with node {} in the job", printable(node)));
    let copy = failure.copy.iter().map(|copy| match copy.factor {
        CopyFactor::PathLength => "from a copy with a long path".to_owned(),
        _ => "from a copy".to_owned(),
    });
    let conditions: Vec<String> = copy.chain((!when.is_empty()).then(|| phrases.when(when))).chain(node).collect();
    if !conditions.is_empty() {
        let against = if elsewhere.trials > 0 { format!(", against {elsewhere} elsewhere") } else { String::new() };
        return format!("{verb}{only} {}: {tally}{how}{against}.", conditions.join(" and "));
    }
    match (tried.len(), tally.failures == tally.trials) {
        _ if tally.trials == 1 => {
            format!("{verb} in the only trial. One trial does not show how often, or what it depends on.")
        }
        _ if !alone => format!("{verb} in {}, whatever the set-up.", rate(*tally, outcomes)),
        (1, true) => format!("{verb} every time: {tally}{how}. With one set-up, nothing shows what that depends on."),
        (1, false) => {
            format!("{verb} in {}. With one set-up, nothing shows what that depends on.", rate(*tally, outcomes))
        }
        (_, true) => format!("{verb} in every set-up alike: {tally}{how}. Nothing that was varied avoids it."),
        (_, false) => {
            format!("{verb} in every set-up alike: {}. Nothing that was varied avoids it.", rate(*tally, outcomes))
        }
    }
}

/// The period, and a word for the rest of the run.
fn stretch(period: &Period) -> (String, &'static str) {
    let Period { first_trial: first, last_trial: last, .. } = *period;
    let trials = if first == last { format!("trial {first}") } else { format!("trials {first} to {last}") };
    // The clock time is what a site needs to look in its own logs. Later years cannot be formatted.
    let since_1970 = Duration::from_secs((period.started as u64).min(253_402_300_799));
    let time = humantime::format_rfc3339_seconds(UNIX_EPOCH + since_1970);
    match period.at {
        Stretch::Start => (format!("at the start of the run ({trials})"), "later"),
        Stretch::Burst => {
            (format!("in a burst of {} from {time} ({trials})", seconds(period.seconds)), "at other times")
        }
        Stretch::End => (format!("from {time} on ({trials})"), "before"),
    }
}

fn untried(nodes: &str) -> String {
    // A hundred scattered names would bury the verdict. The JSON lists the nodes.
    let nodes = if nodes.len() <= MAX_NODE_LIST { printable(nodes) } else { "some nodes".to_owned() };
    format!("No other size ran on {nodes}, so a bad node is not ruled out; `narrow --for nodes` checks that.")
}

fn origin(origin: &Origin) -> String {
    let node = printable(&origin.node);
    let doubt = match origin.only_from_nodes {
        _ if origin.held_rank_0 => "It held rank 0 each time, so the rank may matter and not the node".to_owned(),
        Some(nodes) => format!("It ran only in jobs of {nodes} nodes or more, so the size may matter and not the node"),
        None => "The node may be at fault, or the ranks that it was given".to_owned(),
    };
    format!("Failures begin on node {node}: {}. {doubt}; `narrow --for nodes` tells which.", origin.tally)
}

fn question(question: &Question, first: bool, phrases: &Phrases) -> Vec<String> {
    let Question { tally, outcomes, something_matters, rivals, more_rounds } = question;
    let (verb, rate) = (verb(outcomes).to_lowercase().replace("mpi", "MPI"), rate(*tally, outcomes));
    let state = match (first, something_matters) {
        (true, true) => format!("Inconclusive: {verb} in {rate}. Some factor matters, but which is not settled."),
        (true, false) => format!("Inconclusive: {verb} in {rate}. No factor is shown to matter yet."),
        (false, _) => format!("Still unexplained: also {verb} in {rate}."),
    };
    let fault = |when: &When| if when.is_empty() { "by chance, in any set-up".to_owned() } else { phrases.when(when) };
    let rivals: Vec<String> = rivals.iter().map(|faults| list(faults.iter().map(fault), "and also")).collect();
    let rivals = match &rivals[..] {
        [only] => format!("The best fit so far is that it {verb} {only}."),
        _ => format!("Rival explanations, the best fit first: {}.", rivals.join("; ")),
    };
    let more = match more_rounds {
        Some(rounds) => format!("About {} would settle it, if these rates hold.", counted(*rounds, "more round")),
        None => "At these rates, 100 more rounds would not settle it.".to_owned(),
    };
    vec![state, format!("{rivals} {more}")]
}

fn slowdown(slowdown: &Slowdown, phrases: &Phrases) -> String {
    let Slowdown { when, against, node, ratio, low, high, slow_s, fast_s, phase } = slowdown;
    let times = |ratio: f64| if ratio < 9.995 { format!("{ratio:.2}") } else { format!("{ratio:.0}") };
    let how_much = format!(
        "{} against {}, and round by round {} times as long (95% interval {} to {})",
        seconds(*slow_s),
        seconds(*fast_s),
        times(*ratio),
        times(*low),
        times(*high)
    );
    let phase = phase.map(|phase| format!(", mostly in {}", phase.in_words())).unwrap_or_default();
    let (compared, setting): (When, When) =
        when.clone().into_iter().partition(|(factor, _)| against.contains_key(factor));
    let setting = if setting.is_empty() { String::new() } else { format!(", {}", phrases.when(&setting)) };
    if let Some(node) = node {
        let node = printable(node);
        return format!("Node {node} starts the program more slowly than the other nodes{setting}: {how_much}{phase}.");
    }
    let against: When = against.iter().map(|(factor, level)| (*factor, vec![level.clone()])).collect();
    let against = phrases.when(&against).replace("when installed ", "");
    format!("Slower {} than {against}{setting}: {how_much}{phase}.", phrases.when(&compared))
}
