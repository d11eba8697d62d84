//! Reduces a launch to what the journal keeps of it.

use std::collections::{BTreeMap, BTreeSet};

use super::aborts::aborted_by;
use super::groups::groups;
use super::launched::Launched;
use super::rank_records::RankRecords;
use crate::config::settings::MAX_LISTED_RANKS;
use crate::model::hostlist::short_name;
use crate::model::outcome::Outcome;
use crate::model::phase::{Phase, PhaseTimes};
use crate::model::shape::Shape;
use crate::model::startup::LoadTotals;
use crate::model::trial::{FailedRank, Node, Observations, Rank};

/// Everything but the summary, the caches and the output's file.
pub(crate) fn observe(launched: &Launched, shape: &Shape, outcome: Outcome) -> Observations {
    let tally = &launched.tally;
    let times: Vec<PhaseTimes> = tally.ranks.iter().map(|heard| heard.phase_times()).collect();
    let slowest = slowest(&times);
    let first_failure = outcome.is_failure().then(|| first_failure(launched)).flatten();
    let first = first_failure.as_ref().map(|first| first.rank);
    let (nodes, node_indices) = nodes(tally, shape, &times, outcome, first);

    let stride = times.len().div_ceil(MAX_LISTED_RANKS as usize).max(1);
    let of_note = slowest.values().map(|(rank, _)| rank).chain(tally.startups.iter().map(|(rank, _)| rank));
    let kept: BTreeSet<usize> = (0..times.len()).step_by(stride).chain(of_note.map(|&rank| rank as usize)).collect();
    let rank = |index: usize| {
        let heard = tally.ranks.get(index)?;
        let (node, phases) = (*node_indices.get(&heard.node?)?, times.get(index)?.clone());
        Some(Rank { rank: u32::try_from(index).ok()?, node, phases, world: heard.world, load: heard.load.clone() })
    };
    Observations {
        launcher: launched.ended.status,
        phases: slowest.iter().map(|(&phase, &(_, seconds))| (phase, seconds)).collect(),
        without_mpi: tally.ranks.iter().any(|heard| heard.timeline.is_some()),
        compile_caches: tally.compile_caches.values().cloned().collect(),
        nodes,
        ranks: kept.into_iter().filter_map(rank).collect(),
        misplaced: super::placement::misplacement(tally, shape),
        bindings: tally.bindings.iter().take(MAX_LISTED_RANKS as usize).cloned().collect(),
        file_cache: tally.file_cache.clone(),
        first_failure,
        groups: if outcome.is_failure() { groups(tally, first) } else { Vec::new() },
        wrong_data: tally.wrong_data.clone(),
        peers: tally.peers.clone().into_iter().collect(),
        storm: slowest.get(&Phase::Storm).and_then(|(rank, _)| tally.storms.get(rank)).cloned(),
        timings: tally.timings.clone(),
        load: load(tally),
        startups: tally.startups.clone(),
        slow: tally.slow.values().cloned().collect(),
        leaks: tally.leaks.clone(),
        counters: tally.counters.clone(),
        causes: launched.diagnosis.sightings(),
        errors: launched.diagnosis.error_lines(),
        notes: tally.notes.iter().cloned().collect(),
        lost_records: launched.lost,
        ..Observations::default()
    }
}

/// For each phase, the slowest rank and its time.
fn slowest(times: &[PhaseTimes]) -> BTreeMap<Phase, (u32, f64)> {
    let mut slowest = BTreeMap::new();
    for (rank, times) in (0..).zip(times) {
        for (&phase, &seconds) in times {
            let entry = slowest.entry(phase).or_insert((rank, seconds));
            if seconds > entry.1 {
                *entry = (rank, seconds);
            }
        }
    }
    slowest
}

/// The nodes in rank order, and each one's place among them by its index in the tally.
fn nodes(
    tally: &RankRecords,
    shape: &Shape,
    times: &[PhaseTimes],
    outcome: Outcome,
    first: Option<u32>,
) -> (Vec<Node>, BTreeMap<usize, usize>) {
    let not_started: BTreeSet<u32> = tally.not_started.iter().flat_map(|(ranks, _)| ranks).copied().collect();
    let mut nodes: Vec<Node> = Vec::new();
    let mut indices = BTreeMap::new();
    let mut silent = silent_nodes(&tally.nodes, &shape.hosts);
    for ((rank, heard), times) in tally.numbered().zip(times) {
        let planned = silent.remove(&((rank / shape.per_node.max(1)) as usize));
        nodes.extend(planned.map(|name| Node { name, ..Node::default() }));
        let (Some(heard_as), Some(name)) = (heard.node, tally.node_of(rank)) else { continue };
        let index = *indices.entry(heard_as).or_insert_with(|| {
            nodes.push(Node { name: name.to_owned(), ..Node::default() });
            nodes.len() - 1
        });
        let node = &mut nodes[index];
        node.ranks += 1;
        node.failed +=
            u32::from(outcome.is_failure() && (heard.failed() || first == Some(rank) || not_started.contains(&rank)));
        for (&phase, &seconds) in times {
            let slowest = node.phases.entry(phase).or_default();
            *slowest = slowest.max(seconds);
        }
    }
    (nodes, indices)
}

/// The hosts from which no rank was heard, by their place in the launch. They took part too: a job can
/// end before its slowest nodes have started, and a broken node may start nothing.
///
/// They are spelt as the others spell themselves. Where that cannot be told, there are none, as a
/// name that only failed trials had would be blamed for them.
fn silent_nodes(heard: &[String], hosts: &[String]) -> BTreeMap<usize, String> {
    let mut silent: BTreeMap<&str, usize> = hosts.iter().map(|host| short_name(host)).zip(0..).collect();
    let domain = |name: &String| silent.remove(short_name(name)).map(|_| name[short_name(name).len()..].to_owned());
    let mut domains = heard.iter().map(domain).collect::<BTreeSet<_>>().into_iter();
    let (Some(Some(domain)), None) = (domains.next(), domains.next()) else { return BTreeMap::new() };
    silent.into_iter().map(|(short, place)| (place, format!("{short}{domain}"))).collect()
}

fn first_failure(launched: &Launched) -> Option<FailedRank> {
    let tally = &launched.tally;
    let rank = (tally.not_started.as_ref().and_then(|(ranks, _)| ranks.first().copied()))
        .or(tally.wrong_data.as_ref().map(|wrong| wrong.receiver))
        .or(tally.first_failure)
        .or_else(|| aborted_by(launched))?;
    let heard = tally.ranks.get(rank as usize)?;
    Some(FailedRank {
        rank,
        node: tally.node_of(rank)?.to_owned(),
        phase: heard.phase(),
        status: heard.exit.filter(|exit| exit.stopped_by.is_none()).map(|exit| exit.status),
    })
}

fn load(tally: &RankRecords) -> Option<(LoadTotals, u32)> {
    let mut sum = None;
    for totals in tally.ranks.iter().filter_map(|heard| heard.load.clone()) {
        let (all, ranks): &mut (LoadTotals, u32) = sum.get_or_insert_default();
        *all += totals;
        *ranks += 1;
    }
    sum
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::record::Record;

    /// The nodes of a launch of two ranks on each of n1, n2 and n3, in which only these ranks spoke.
    fn names(heard: &[(u32, &str)]) -> Vec<(String, u32)> {
        let mut tally = RankRecords::new(6);
        heard.iter().for_each(|&(rank, node)| tally.add(rank, Record::Start(node.into())));
        let shape = Shape { ranks: 6, per_node: 2, hosts: ["n1", "n2", "n3"].map(Into::into).into() };
        let (nodes, _) = nodes(&tally, &shape, &vec![PhaseTimes::new(); 6], Outcome::Crashed, None);
        nodes.into_iter().map(|node| (node.name, node.ranks)).collect()
    }

    #[test]
    fn a_node_that_never_spoke_took_part_under_the_name_that_it_would_have_given() {
        assert_eq!(names(&[(3, "n2")]), [("n1".into(), 0), ("n2".into(), 1), ("n3".into(), 0)]);
        assert_eq!(names(&[(0, "n1.site"), (4, "n3.site")])[1], ("n2.site".into(), 0));
        assert_eq!(names(&[(0, "alias")]), [("alias".into(), 1)]);
        assert_eq!(names(&[(0, "n1.a"), (4, "n3.b")]).len(), 2);
        assert_eq!(names(&[]), []);
    }
}
