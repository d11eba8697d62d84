//! A search's result, in sentences.

use crate::analysis::controls::copy_sentence;
use crate::journal::run::{Ending, Run};
use crate::journal::search::{
    Conclusion, CureResult, FileSet, Found, Goal, NodeSet, SearchResult, Size, Target, Variables,
};
use crate::model::factor::{Factor, IN_PLACE};
use crate::model::failure_count::FailureCount;
use crate::model::hostlist;
use crate::model::text::{counted, printable, shell_word};

pub(crate) fn assignments(env: &Variables) -> String {
    env.iter().map(|(name, value)| format!("{name}={}", shell_word(value))).collect::<Vec<_>>().join(" ")
}

pub(crate) fn sentences(run: &Run, goal: &Goal) -> Vec<String> {
    let stopped = match &run.ending {
        Some(Ending::Complete) => None,
        Some(Ending::OutOfTime) => Some("The time ran out before the search ended.".to_owned()),
        Some(Ending::LaunchLimit) => Some("The search reached its limit of launches.".to_owned()),
        Some(Ending::Interrupted) => Some("The search was interrupted.".to_owned()),
        Some(Ending::Error(error)) => Some(format!("The search could not go on: {error}.")),
        None => Some("The search has not ended: it was killed, or is still going.".to_owned()),
    };
    let found = run.search.result.iter().flat_map(|result| result_of(run, goal, result));
    let control = run.copy_controls.last().map(|control| copy_sentence(&control.blamed, Some(control)));
    stopped.into_iter().chain(found).chain(control).collect()
}

/// "on cfs", "in its current place".
fn place(location: &str) -> String {
    if location == IN_PLACE { "in its current place".to_owned() } else { format!("on {}", printable(location)) }
}

fn result_of(run: &Run, goal: &Goal, result: &SearchResult) -> Vec<String> {
    let location = run.plan.cells.first().and_then(|cell| cell.get(&Factor::Location));
    let bad = place(&location.map(ToString::to_string).unwrap_or_default());
    let good = place(goal.good.as_deref().unwrap_or_default());
    let failing = result.failing;
    match (result.conclusion, &result.found) {
        (Conclusion::NotReproduced, _) if goal.target == Target::Files => vec![format!(
            "No answer: with the files {bad} and the program started from a copy {good}, {failing} trials failed, \
             against {} in the run. The failure has gone, or follows the directories or the path and not the files.",
            goal.tally
        )],
        (Conclusion::NotReproduced, _) => vec![format!(
            "No answer: the failure did not come back. {failing} trials failed, against {} in the run.",
            goal.tally
        )],
        (conclusion, Found::Cure(remedy)) => cure(remedy, conclusion, failing),
        (Conclusion::Confirmed, Found::Ranks(size)) => vec![ranks(size, failing)],
        (Conclusion::Confirmed, Found::Nodes(set)) => nodes(set, failing),
        (Conclusion::Confirmed, Found::Files(set)) => files(set, failing, &bad, &good),
        (conclusion, found) => {
            let doubt = "No answer: fresh trials contradicted each result. The failure may not follow this alone.";
            let smallest = match found {
                Found::Ranks(size) => Some(size_of(size)),
                Found::Nodes(set) => Some(format!("the nodes {}", hostlist::fold(&set.job))),
                Found::Files(set) => Some(format!("{} of {} {bad}", set.files.len(), counted(set.of, "file"))),
                Found::Nothing | Found::Cure(_) => None,
            };
            let smallest =
                smallest.map(|job| format!("The smallest job that was seen to fail had {job}. That is not confirmed."));
            (conclusion == Conclusion::Unconfirmed).then(|| doubt.to_owned()).into_iter().chain(smallest).collect()
        }
    }
}

fn size_of(size: &Size) -> String {
    let nodes = if size.nodes > 1 { format!(" on {} nodes", size.nodes) } else { String::new() };
    counted(size.ranks, "rank") + &nodes
}

fn ranks(size: &Size, failing: FailureCount) -> String {
    match size.smaller {
        Some((smaller, tally)) => format!(
            "The smallest job that fails has {}: {failing} fresh trials failed, against {tally} at {}.{}",
            size_of(size),
            counted(smaller, "rank"),
            if smaller.saturating_add(1) < size.ranks {
                " Sizes between would not fill their nodes, and were not tried."
            } else {
                ""
            }
        ),
        None => format!("It fails even at {}: {failing} fresh trials failed.", size_of(size)),
    }
}

fn nodes(set: &NodeSet, failing: FailureCount) -> Vec<String> {
    let (job, size) = (hostlist::fold(&set.job), counted(set.job.len(), "node"));
    match set.needed.as_deref() {
        None => vec![
            format!("It takes all of {job}: {failing} fresh trials failed."),
            "The allocation has no spare node, so their number may matter and not the nodes.".to_owned(),
        ],
        Some([]) => vec![format!(
            "No answer: no particular node is needed. It fails on {size} ({job}: {failing} fresh trials), and also \
             with others in their place. `narrow --for ranks` finds the smallest job."
        )],
        Some(needed) => {
            let (noun, them) = if needed.len() == 1 { ("node", "its") } else { ("nodes", "either one's") };
            let them = if needed.len() > 2 { "any one's" } else { them };
            let among = if needed.len() < set.job.len() { format!(", in a job of {size}") } else { String::new() };
            vec![format!(
                "It takes {noun} {}{among}: {failing} fresh trials failed on {job}, against {} with another node in {them} place.",
                hostlist::fold(needed),
                set.replaced
            )]
        }
    }
}

fn files(set: &FileSet, failing: FailureCount, bad: &str, good: &str) -> Vec<String> {
    let (answer, them) = match &set.files[..] {
        [] => {
            return vec![format!(
                "No answer: it fails with no file {bad} too, in {failing} fresh trials with all of them {good}. \
                 If that location is no good, name another with --good DIR."
            )];
        }
        [file] => (format!("It takes one file {bad}: {file}"), ("that file", "it")),
        files => (format!("It takes {} {bad} together.", counted(files.len(), "file")), ("those", "any one of them")),
    };
    let mut lines = vec![
        answer,
        format!(
            "With only {} there, {failing} fresh trials failed, against {} with {} {good}.",
            them.0, set.fewer, them.1
        ),
    ];
    let others = counted(set.of.saturating_sub(set.files.len()), "other file");
    lines.extend(match set.others {
        FailureCount { trials: 0, .. } => None,
        FailureCount { failures: 0, .. } => Some(format!("With the {others} {bad} instead, {} failed.", set.others)),
        _ => Some(format!("It also fails with the {others} {bad} instead, so there is more than one culprit.")),
    });
    lines
}

fn cure(remedy: &CureResult, conclusion: Conclusion, failing: FailureCount) -> Vec<String> {
    let Some(env) = &remedy.env else {
        let line = match (conclusion, remedy.rejected.len()) {
            (Conclusion::Unconfirmed, _) => {
                format!(
                    "No cure is shown: the failure went away by itself. {failing} fresh trials failed with nothing changed."
                )
            }
            (Conclusion::Stopped, _) => "No cure is confirmed yet.".to_owned(),
            (_, 0) => "No cure was found: the failure points to no cause for which a setting is known. \
                       Give candidates with --try 'K=V'."
                .to_owned(),
            (_, tried) => format!("No cure works: {} tried. Give more with --try 'K=V'.", counted(tried, "candidate")),
        };
        return vec![line];
    };
    let mut lines = vec![
        format!("Cure: {}", assignments(env)),
        format!("With it, {} fresh trials failed, against {failing} without.", remedy.cured),
    ];
    let failing_too = |another_fault: bool| {
        let failed = remedy.retests.iter().filter(|one| one.with.failures > 0 && one.another_fault == another_fault);
        let names: Vec<&str> = failed.map(|retest| retest.workload.as_str()).collect();
        (!names.is_empty()).then(|| format!("{} ({})", counted(names.len(), "other workload"), names.join(", ")))
    };
    let (partial, unrelated) = (failing_too(false), failing_too(true));
    if partial.is_none() && unrelated.is_none() && !remedy.retests.is_empty() {
        lines.push("It passes every other workload too.".to_owned());
    }
    let better = if conclusion == Conclusion::Stopped { "has done better yet" } else { "did better" };
    lines.extend(partial.map(|names| format!("The cure is partial: it fails in {names}, and no candidate {better}.")));
    lines
        .extend(unrelated.map(|names| format!("Another fault shows in {names}, in the same way with it and without.")));
    let costs = crate::causes::costs(env.iter().map(|(name, value)| (name.as_str(), value.as_str())));
    lines.extend(costs.into_iter().map(|cost| format!("Known cost: {cost}")));
    lines.push(match &remedy.cost {
        None => "Its cost in speed is unknown: no job was found that passes without it too.".to_owned(),
        Some(cost) => format!(
            "Its cost in speed: {:.2} times the wall time (95% interval {:.2} to {:.2}), from {} of trials {}.",
            cost.ratio,
            cost.low,
            cost.high,
            counted(cost.pairs, "pair"),
            cost.measured
        ),
    });
    lines
}
