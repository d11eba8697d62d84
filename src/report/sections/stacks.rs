//! What `watch` and `stacks` saw, as a page and as JSON.

use serde_json::{Value, json};

use super::ticket;
use crate::analysis::stacks::{headline, whereabouts};
use crate::causes;
use crate::journal::FORMAT;
use crate::journal::run::Run;
use crate::model::hostlist;
use crate::model::snapshot::{RankGroup, Snapshot, WatchedExit};
use crate::model::text::{counted, printable, shell_line};
use crate::report::formats::page::Page;

/// The JSON has them all.
const SHOWN_GROUPS: usize = 8;
const SHOWN_SNAPSHOTS: usize = 3;

/// What came of it: how the command ended if it failed, and the last look.
pub(crate) fn sentences(run: &Run) -> Vec<String> {
    let failure = run.watched_exit.iter().flat_map(failure);
    let last = run.snapshots.iter().filter(|it| run.snapshots.last().is_some_and(|last| last.taken == it.taken));
    let sentences: Vec<_> = failure.chain(last.map(headline)).collect();
    match (&sentences[..], &run.watched_exit) {
        ([], Some(_)) => vec!["The command succeeded, and its output never stalled.".into()],
        ([], None) => vec!["Nothing has been looked at: the command is still going, or was killed.".into()],
        _ => sentences,
    }
}

/// Nothing for a command that succeeded.
pub(crate) fn failure(exit: &WatchedExit) -> Vec<String> {
    if exit.killed {
        return vec!["The command stalled, and --kill-on-stall ended it.".into()];
    } else if exit.status == crate::model::exit::Status::Code(0) {
        return Vec::new();
    }
    let cause = exit.causes.first().and_then(|seen| Some((causes::find(&seen.id)?, &seen.evidence)));
    let why = match (cause, exit.errors.first()) {
        (Some((cause, line)), _) => {
            vec![
                format!("Likely cause: {} ({}).", cause.title, cause.id),
                format!("| {line}"),
                format!("Check: {}", cause.check),
            ]
        }
        (None, Some(line)) => vec!["Cause unknown. The first error:".into(), format!("| {line}")],
        (None, None) if exit.output_read => vec!["Cause unknown: no line of its output reads as an error.".into()],
        (None, None) => vec!["Its output went to a terminal or a device, so no cause was looked for.".into()],
    };
    [vec![format!("The command ended with {}.", exit.status)], why].concat().iter().map(|it| printable(it)).collect()
}

pub(crate) fn json(run: &Run) -> Value {
    let snapshot = |snapshot: &Snapshot| {
        let mut value = json!(snapshot);
        value["headline"] = headline(snapshot).into();
        value["silent_nodes"] = value.as_object_mut().and_then(|it| it.remove("hosts")).into();
        value
    };
    let snapshots: Vec<_> = run.snapshots.iter().map(snapshot).collect();
    json!({"format": FORMAT, "summary": sentences(run), "snapshots": snapshots, "exit": run.watched_exit})
}

pub(crate) fn write(page: &mut Page, run: &Run) {
    sentences(run).iter().for_each(|sentence| page.prose(0, sentence));
    let shown = if page.is_unabridged() { usize::MAX } else { SHOWN_SNAPSHOTS };
    for snapshot in run.snapshots.iter().rev().take(shown).filter(|it| !it.groups.is_empty()) {
        let is_alone = run.snapshots.iter().all(|other| other.launch == snapshot.launch);
        let launch = if is_alone { String::new() } else { format!(", launch {}", snapshot.launch) };
        page.heading(&format!("At {}, {}{launch}", snapshot.taken, snapshot.reason));
        if run.snapshots.len() > 1 {
            page.prose(1, &headline(snapshot));
        }
        let is_suspect =
            |group: &&RankGroup| group.ranks.first().is_some_and(|it| snapshot.suspects.binary_search(it).is_ok());
        let (suspects, others): (Vec<_>, Vec<_>) = snapshot.groups.iter().partition(is_suspect);
        suspects.iter().chain(&others).take(SHOWN_GROUPS).for_each(|one| group(page, one));
        if let Some(more @ 1..) = snapshot.groups.len().checked_sub(SHOWN_GROUPS) {
            page.prose(1, &format!("And {}, which --format json lists.", counted(more, "more group")));
        }
        if !snapshot.missing.is_empty() {
            page.prose(1, &format!("Not found: ranks {}.", hostlist::ranges(snapshot.missing.iter().copied())));
        }
    }
    let (argv, dir) = (&run.plan.settings.program.argv, &run.plan.dir);
    if !argv.is_empty() || !dir.is_empty() {
        page.implied_heading("This job");
    }
    run.warnings.iter().for_each(|warning| page.prose(0, warning));
    if !argv.is_empty() {
        page.verbatim(0, &format!("Command: {}", shell_line(argv)));
    }
    if !dir.is_empty() {
        ticket::place(run).iter().for_each(|fact| page.prose(0, fact));
        page.prose(0, &format!("launchprobe: {}", run.plan.system.launchprobe));
        page.verbatim(0, &format!("Run: {dir}"));
    }
}

fn group(page: &mut Page, group: &RankGroup) {
    let (position, list) = (&group.position, |ranks: &[u32]| hostlist::ranges(ranks.iter().copied()));
    let (count, nodes) = (counted(group.ranks.len(), "rank"), hostlist::fold(&group.nodes));
    page.prose(1, &format!("{count} ({}) on {nodes}: {}", list(&group.ranks), whereabouts(position)));
    if !group.unread.is_empty() {
        page.prose(2, &format!("Of these, the stacks of {} could not be read.", list(&group.unread)));
    }
    if let Some(channel) = position.wait_channel.as_ref().filter(|_| position.call.is_none()) {
        page.prose(2, &format!("The kernel's wait channel is {channel}."));
    }
    if !position.open_files.is_empty() {
        page.prose(2, &format!("Open files: {}", position.open_files.join(", ")));
    }
    position.frames.iter().for_each(|frame| page.verbatim(3, &frame.to_string()));
}
