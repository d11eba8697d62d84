//! A snapshot in one sentence.

use crate::model::hostlist;
use crate::model::snapshot::{Position, RankGroup, Snapshot};
use crate::model::text::{counted, printable};

/// More groups, and longer lists, are left to the report.
const NAMED_GROUPS: usize = 2;
const LONGEST_LIST: usize = 60;

fn starts_the_job(call: &str) -> bool {
    call.starts_with("MPI_Init") || ["MPI", "init_process_group"].contains(&call)
}

pub(crate) fn headline(snapshot: &Snapshot) -> String {
    let Snapshot { groups, suspects, missing, silent_nodes, .. } = snapshot;
    let is_suspect = |group: &&RankGroup| group.ranks.first().is_some_and(|it| suspects.binary_search(it).is_ok());
    let (culprits, others): (Vec<_>, Vec<_>) = groups.iter().partition(is_suspect);
    let waiting: Vec<_> = others.iter().copied().filter(|group| group.position.is_waiting()).collect();
    let moving: Vec<_> = others.iter().copied().filter(|group| group.position.moving).collect();
    let count = |groups: &[&RankGroup]| groups.iter().map(|group| group.ranks.len()).sum::<usize>();
    let wait = || {
        let same = |call: &&String| waiting.iter().all(|group| group.position.call.as_ref() == Some(call));
        let call = waiting.first().and_then(|group| group.position.call.as_ref()).filter(same);
        let verb = if count(&waiting) == 1 { "waits" } else { "wait" };
        format!("{} {verb} in {}", counted(count(&waiting), "rank"), call.map_or("several calls", String::as_str))
    };
    let silent = (!silent_nodes.is_empty()).then(|| format!("{} did not answer", short(hostlist::fold(silent_nodes))));
    let sentence = match (&culprits[..], &groups[..]) {
        (_, []) => "No rank was found: the job has started none yet, or is between launches".to_owned(),
        ([], _) if !suspects.is_empty() => {
            let has = if missing.len() == 1 { "has" } else { "have" };
            // Until the ranks have met, a missing one may only be slow to start.
            let is_starting = |group: &&RankGroup| group.position.call.as_deref().is_none_or(starts_the_job);
            let fate = match (&silent, waiting.iter().any(is_starting)) {
                (Some(_), _) => "could not be found".to_owned(),
                (None, true) => format!("{has} not started yet, or {has} ended"),
                (None, false) => format!("{has} ended"),
            };
            format!("{} for {}, which {fate}", wait(), which(missing))
        }
        ([_, ..], _) if waiting.is_empty() => capitalised(listed(&culprits, "")),
        ([_, ..], _) => format!("{} for {}", wait(), listed(&culprits, ", which")),
        _ if !moving.is_empty() && !waiting.is_empty() => {
            format!("No suspect: {} while {}", wait(), listed(&moving, ""))
        }
        _ if !moving.is_empty() => format!(
            "No suspect: {} of {} advanced while being watched",
            count(&moving),
            counted(count(&others), "rank")
        ),
        _ => format!("No rank stands out, and none was seen to advance: {}", listed(&others, "")),
    };
    let partial = snapshot.one_node.then(|| "Only the ranks of this node were looked at".to_owned());
    printable(
        &[Some(sentence), silent.map(|it| format!("Node {it}")), partial]
            .into_iter()
            .flatten()
            .map(|it| it + ".")
            .collect::<Vec<_>>()
            .join(" "),
    )
}

fn listed(groups: &[&RankGroup], joint: &str) -> String {
    let one = |group: &&RankGroup| {
        let verb = if group.ranks.len() == 1 { "is" } else { "are" };
        let nodes = short(hostlist::fold(&group.nodes));
        format!("{} on {nodes}{joint} {verb} {}", which(&group.ranks), whereabouts(&group.position))
    };
    let more = (groups.len() > NAMED_GROUPS).then(|| counted(groups.len() - NAMED_GROUPS, "more group"));
    groups.iter().take(NAMED_GROUPS).map(one).chain(more).collect::<Vec<_>>().join("; and ")
}

fn which(ranks: &[u32]) -> String {
    format!("{} {}", if ranks.len() == 1 { "rank" } else { "ranks" }, short(hostlist::ranges(ranks.iter().copied())))
}

fn short(list: String) -> String {
    list.char_indices().nth(LONGEST_LIST).map_or(list.clone(), |(cut, _)| format!("{}...", &list[..cut]))
}

fn capitalised(sentence: String) -> String {
    sentence.replacen("rank", "Rank", 1)
}

/// What follows "is": "in MPI_Recv, called from solve (app.c:3)".
pub(crate) fn whereabouts(position: &Position) -> String {
    let Position { call, caller, blocked_on, system_call, filesystem, importing, child, state, .. } = position;
    let blocked = blocked_on.as_ref().filter(|_| !position.moving).map(|path| {
        let unknown = |text: &Option<String>| text.clone().unwrap_or("unknown".into());
        format!("blocked in {} of {path} ({})", unknown(system_call), unknown(filesystem))
    });
    let doing = match (position.moving, call) {
        (true, Some(_)) => Some("communicating".to_owned()),
        (true, None) => Some("computing".to_owned()),
        _ if position.is_stopped() => state.clone(),
        _ => blocked
            .clone()
            .filter(|_| child.is_none())
            .or(state.clone().filter(|_| position.is_held() && child.is_none() || call.is_none() && child.is_none())),
    };
    let child = child.as_ref().filter(|_| !position.moving).map(|name| match &blocked {
        Some(blocked) => format!("waiting for its child process {name}, {blocked},"),
        None => format!("waiting for its child process {name}"),
    });
    let place = match (call, caller) {
        (Some(call), Some(caller)) => Some(format!("in {call}, called from {caller}")),
        (Some(call), None) => Some(format!("in {call}")),
        (None, Some(caller)) => Some(format!("in {caller}")),
        (None, None) => position.no_stack.as_ref().map(|why| format!("with no stack, as {why}")),
    };
    let importing = importing.as_ref().map(|module| format!("while importing {module}"));
    let words: Vec<_> = [doing, child, place, importing].into_iter().flatten().collect();
    if words.is_empty() { "at an unknown point".into() } else { words.join(" ") }
}
