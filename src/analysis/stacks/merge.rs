//! Groups the ranks of one launch by where they are, and picks the suspects.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use crate::model::snapshot::{NodeSample, Position, RankGroup, Snapshot};

/// A launch that says it is larger than this is not believed.
const MOST_RANKS: u32 = 1 << 24;

/// Takes time in proportion to the ranks. A rank that differs from its `earlier` sample has moved. Ranks that are in
/// no sample count as missing only if `is_complete`: every node was asked.
pub fn merge(samples: &[NodeSample], earlier: &[NodeSample], is_complete: bool) -> Snapshot {
    let before: HashMap<u32, u32> = earlier.iter().flat_map(|it| &it.ranks).map(|it| (it.rank, it.progress)).collect();
    let (mut groups, mut indices) = (Vec::<RankGroup>::new(), HashMap::new());
    for sample in samples {
        let mut known = HashMap::new();
        for rank in &sample.ranks {
            let Some(position) = sample.positions.get(rank.position) else { continue };
            let has_moved =
                position.no_stack.is_none() && before.get(&rank.rank).is_some_and(|&it| it != rank.progress);
            let moving = position.moving || has_moved;
            let index = *known.entry((rank.position, moving)).or_insert_with(|| {
                let index = *indices.entry(key(position, moving)).or_insert_with(|| {
                    groups
                        .push(RankGroup { position: Position { moving, ..position.clone() }, ..RankGroup::default() });
                    groups.len() - 1
                });
                if groups[index].nodes.last() != Some(&sample.node) {
                    groups[index].nodes.push(sample.node.clone());
                }
                index
            });
            groups[index].ranks.push(rank.rank);
        }
    }
    groups.sort_by_key(|group| Reverse(group.ranks.len()));
    absorb_unread(&mut groups);
    for group in &mut groups {
        group.ranks.sort_unstable();
        group.nodes.sort_unstable();
        group.nodes.dedup();
    }
    groups.sort_by_key(|group| (Reverse(group.ranks.len()), group.ranks.first().copied()));

    let size = samples.iter().filter_map(|sample| sample.size).max().filter(|&size| is_complete && size <= MOST_RANKS);
    let found: HashSet<u32> = groups.iter().flat_map(|group| &group.ranks).copied().collect();
    let missing: Vec<u32> = (0..size.unwrap_or(0)).filter(|rank| !found.contains(rank)).collect();
    let is_partial = !is_complete && samples.iter().any(|sample| sample.size > Some(found.len() as u32));
    let mut suspects = suspects(&groups, &missing, is_partial);
    suspects.sort_unstable();
    let launch = samples.first().map(|sample| sample.launch.clone()).unwrap_or_default();
    Snapshot { launch, suspects, groups, missing, one_node: is_partial, ..Snapshot::default() }
}

/// What ranks of one group share. The frames within MPI change from one moment to the next, as does a moving rank's line.
fn key(position: &Position, moving: bool) -> Position {
    let Position { call, caller, blocked_on, importing, child, state, .. } = position.clone();
    let no_stack = position.no_stack.as_ref().map(|_| String::new());
    match moving {
        true => Position { moving, call, importing, ..Position::default() },
        false => {
            let state = state.filter(|_| position.is_held());
            Position { call, caller, blocked_on, importing, child, state, no_stack, ..Position::default() }
        }
    }
}

/// A rank is not set apart merely because its stack could not be read.
fn absorb_unread(groups: &mut Vec<RankGroup>) {
    let is_unread = |group: &RankGroup| group.position.no_stack.is_some() && !group.position.is_held();
    let Some(at) = groups.iter().position(is_unread) else { return };
    let unread = groups.remove(at);
    match groups.iter_mut().find(|group| group.position.no_stack.is_none() && !group.position.is_held()) {
        Some(largest) => {
            largest.ranks.extend(&unread.ranks);
            largest.nodes.extend(unread.nodes);
            largest.unread = unread.ranks;
            largest.unread.sort_unstable();
        }
        None => groups.push(unread),
    }
}

/// `groups` are the largest first. With `is_partial`, ranks that were not looked at may be the ones that are waited for.
fn suspects(groups: &[RankGroup], missing: &[u32], is_partial: bool) -> Vec<u32> {
    let ranks = |is_it: &dyn Fn(&Position) -> bool| -> Vec<u32> {
        groups.iter().filter(|group| is_it(&group.position)).flat_map(|group| &group.ranks).copied().collect()
    };
    let any = |is_it: &dyn Fn(&Position) -> bool| groups.iter().any(|group| is_it(&group.position));
    let (some_wait, some_move) = (any(&Position::is_waiting), any(&|position| position.moving));
    // While others advance and none waits, a read that takes its time is no fault.
    let held = ranks(&|position| position.is_held() && (position.is_stopped() || some_wait || !some_move));
    if !held.is_empty() || !some_wait || some_move {
        return held;
    }
    let outside = ranks(&|position| position.call.is_none() && position.no_stack.is_none());
    if !outside.is_empty() || !missing.is_empty() || is_partial || groups.iter().any(|it| !it.unread.is_empty()) {
        return [&outside[..], missing].concat();
    }
    let rest: Vec<u32> = groups.iter().skip(1).flat_map(|group| &group.ranks).copied().collect();
    if groups.first().is_some_and(|largest| largest.ranks.len() > rest.len()) { rest } else { Vec::new() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::stacks::headline;
    use crate::model::snapshot::{Frame, SampledRank};

    /// One letter a rank, two ranks a node: in Allreduce, in Recv, computing, asleep, stopped, blocked, unread or gone.
    fn samples(ranks: &str) -> Vec<NodeSample> {
        let caller = Frame { function: "halo".into(), file: Some("/src/halo.c".into()), line: Some(41), object: None };
        let position = |letter| Position {
            call: [('a', "MPI_Allreduce"), ('r', "MPI_Recv")].iter().find(|it| it.0 == letter).map(|it| it.1.into()),
            moving: letter == 'c',
            state: Some(if letter == 't' { "stopped" } else { "sleeping" }.into()),
            blocked_on: (letter == 'b').then(|| "/in".into()),
            no_stack: (letter == '?').then(|| "denied".into()),
            caller: (letter != '?').then(|| caller.clone()),
            ..Position::default()
        };
        let sample = |(rank, letter): (u32, char)| NodeSample {
            node: format!("n{}", rank / 2 + 1),
            size: Some(ranks.len() as u32),
            positions: vec![position(letter)],
            ranks: vec![SampledRank { rank, position: 0, progress: 0 }],
            ..NodeSample::default()
        };
        (0..).zip(ranks.chars()).filter(|(_, letter)| *letter != '-').map(sample).collect()
    }

    #[test]
    fn the_suspects_are_the_ranks_that_the_others_wait_for() {
        let cases: [(&str, &[u32]); 14] = [
            ("aara", &[2]),
            ("asaa", &[1]),
            ("sssa", &[0, 1, 2]),
            ("aatc", &[2]),
            ("abar", &[1]),
            ("aa--", &[2, 3]),
            ("bbbb", &[0, 1, 2, 3]),
            ("aaac", &[]),
            ("arac", &[]),
            ("ccbc", &[]),
            ("aarr", &[]),
            ("ssss", &[]),
            ("aa?a", &[]),
            ("ar?a", &[]),
        ];
        for (ranks, suspects) in cases {
            assert_eq!(merge(&samples(ranks), &[], true).suspects, suspects, "{ranks}");
        }
        assert!(merge(&samples("aar-"), &[], false).suspects.is_empty());
    }

    #[test]
    fn a_missing_rank_is_not_said_to_have_ended_before_the_ranks_have_met() {
        let mut samples = samples("aaa-");
        assert!(headline(&merge(&samples, &[], true)).ends_with("rank 3, which has ended."));
        samples.iter_mut().for_each(|sample| sample.positions[0].call = Some("MPI_Init".into()));
        assert!(headline(&merge(&samples, &[], true)).ends_with("which has not started yet, or has ended."));
    }

    #[test]
    fn an_unread_rank_is_no_group_and_one_that_has_moved_is_no_suspect() {
        let unread = merge(&samples("aa?a"), &[], true);
        assert_eq!((unread.groups.len(), &unread.groups[0].unread[..]), (1, &[2][..]));
        let mut earlier = samples("aara");
        earlier[2].ranks[0].progress = 1;
        assert!(merge(&samples("aara"), &earlier, true).suspects.is_empty());
    }

    #[test]
    fn the_headline_names_the_culprit() {
        assert_eq!(
            headline(&merge(&samples("aaaaaraa"), &[], true)),
            "7 ranks wait in MPI_Allreduce for rank 5 on n3, which is in MPI_Recv, called from halo (halo.c:41)."
        );
    }
}
