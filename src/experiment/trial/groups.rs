//! Groups the ranks of a failed trial by where they were.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use indicatif::HumanCount;

use super::rank_records::{RankMessages, RankRecords};
use crate::model::exit::{Status, StoppedBy};
use crate::model::hostlist;
use crate::model::stuck::Stuck;
use crate::model::text::counted;
use crate::model::trial::{Fate, Group};

const NAMED_PLACES: usize = 4;

/// The largest group first. `first` is the first rank to fail, which is no victim however it ended.
pub(crate) fn groups(tally: &RankRecords, first: Option<u32>) -> Vec<Group> {
    let mut members: BTreeMap<_, Vec<(u32, &RankMessages)>> = BTreeMap::new();
    // A rank is not set apart merely because its stack could not be read.
    let mut calls = BTreeMap::new();
    tally
        .ranks
        .iter()
        .filter_map(|heard| heard.stuck.as_ref()?.call())
        .for_each(|call| *calls.entry(call).or_insert(0) += 1);
    let usual_call = calls.into_iter().max_by_key(|&(_, count)| count).map(|(call, _)| call);
    for (rank, heard) in tally.numbered() {
        let fate = if first == Some(rank) { Fate::Failed } else { fate(tally, heard) };
        let stuck = heard.stuck.as_deref();
        // Waiting ranks flicker between these two. One in any other state may be what they wait for.
        let state =
            stuck.and_then(|stuck| stuck.state.as_deref()).filter(|state| !["running", "sleeping"].contains(state));
        let blocked_on = stuck.and_then(|stuck| stuck.blocked_on.as_deref());
        let call = stuck.and_then(|stuck| stuck.call().or(usual_call.filter(|_| stuck.no_stack.is_some())));
        members.entry((fate, heard.phase(), call, (state, blocked_on))).or_default().push((rank, heard));
    }
    let group = |((fate, phase, ..), members): ((_, _, _, _), Vec<(u32, &RankMessages)>)| Group {
        fate,
        phase,
        count: u32::try_from(members.len()).unwrap_or(u32::MAX),
        ranks: hostlist::ranges(members.iter().map(|&(rank, _)| rank)),
        nodes: hostlist::fold(members.iter().filter_map(|&(rank, _)| tally.node_of(rank)).collect::<BTreeSet<_>>()),
        stuck: example(members.iter().filter_map(|(_, heard)| heard.stuck.as_deref()).collect()),
    };
    let mut groups: Vec<Group> = members.into_iter().map(group).collect();
    groups.sort_by_key(|group| Reverse(group.count));
    groups
}

/// The fullest account, less what does not hold for all.
fn example(all: Vec<&Stuck>) -> Option<Stuck> {
    let mut example = (*all.iter().max_by_key(|stuck| stuck.stack.len())?).clone();
    example.bytes.take_if(|&mut bytes| all.iter().any(|stuck| stuck.bytes != Some(bytes)));
    example.iteration.take_if(|&mut iteration| all.iter().any(|stuck| stuck.iteration != Some(iteration)));
    Some(example)
}

/// "307 ranks in Gatherv, 1 in loading".
pub(crate) fn whereabouts(groups: &[Group]) -> String {
    let mut places: Vec<(String, u32)> = Vec::new();
    for group in groups {
        let place = match (group.fate, group.place()) {
            (Fate::Finished, _) => "finished".to_owned(),
            (Fate::Silent, _) => "never heard from".to_owned(),
            (_, Some(place)) => format!("in {place}"),
            (_, None) => "at an unknown point".to_owned(),
        };
        match places.iter_mut().find(|(known, _)| *known == place) {
            Some((_, count)) => *count += group.count,
            None => places.push((place, group.count)),
        }
    }
    places.sort_by_key(|&(_, count)| Reverse(count));
    if places.len() > NAMED_PLACES {
        let others = places.drain(NAMED_PLACES - 1..).map(|(_, count)| count).sum();
        places.push(("elsewhere".to_owned(), others));
    }
    let words = |(index, (place, count)): (usize, &(String, u32))| match index {
        0 => format!("{} {place}", counted(*count, "rank")),
        _ => format!("{} {place}", HumanCount((*count).into())),
    };
    places.iter().enumerate().map(words).collect::<Vec<_>>().join(", ")
}

fn fate(tally: &RankRecords, heard: &RankMessages) -> Fate {
    let Some(exit) = heard.exit else {
        return if heard.node.is_some() { Fate::Unknown } else { Fate::Silent };
    };
    match exit.stopped_by {
        Some(StoppedBy::Deadline) => Fate::Stuck,
        // It started late, and the launch ended before its own deadline came.
        Some(StoppedBy::Launcher) if tally.overdue && tally.first_failure.is_none() => Fate::Stuck,
        Some(StoppedBy::Launcher) => Fate::Victim,
        None if exit.status == Status::Code(0) => Fate::Finished,
        None => Fate::Failed,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::exit::Exit;
    use crate::model::phase::Phase;
    use crate::protocol::record::Record;

    #[test]
    fn one_rank_that_is_behind_stands_out_among_hundreds() {
        let mut tally = RankRecords::new(308);
        for rank in 0..308 {
            let behind = rank == 200;
            let stuck = Stuck {
                operation: (!behind).then(|| "Gatherv".into()),
                bytes: Some(88),
                iteration: Some(1 + u64::from(rank % 2)),
                state: Some(if rank % 3 == 0 { "running" } else { "sleeping" }.into()),
                ..Stuck::default()
            };
            tally.add(rank, Record::Start(format!("n{}", rank / 4)));
            tally.add(rank, Record::Phase(if behind { Phase::Loading } else { Phase::Workload }, 0));
            tally.add(rank, Record::Stuck(Box::new(stuck)));
            tally.add(
                rank,
                Record::Exit(Exit { at_us: 1, status: Status::Signal(9), stopped_by: Some(StoppedBy::Deadline) }),
            );
        }
        let groups = groups(&tally, None);
        assert_eq!(whereabouts(&groups), "307 ranks in Gatherv, 1 in loading");
        assert_eq!((&*groups[0].ranks, &*groups[1].nodes), ("0-199,201-307", "n50"));
        let example = groups[0].stuck.as_ref().unwrap();
        assert_eq!((example.bytes, example.iteration), (Some(88), None));
    }
}
