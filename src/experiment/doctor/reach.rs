//! `doctor`'s second launch, in which each node connects to the next.

use std::time::Duration;

use crate::agent::node_tasks::network::PORTS;
use crate::experiment::placement::nodes::Nodes;
use crate::model::doctor_facts::{ChosenAddress, NodeReport};
use crate::protocol::node_task::{Ring, reach};

const DEADLINE: Duration = Duration::from_secs(30);

fn reachable(node: &NodeReport) -> Vec<ChosenAddress> {
    let chosen = node.facts.iter().flat_map(|facts| &facts.chosen_addresses);
    chosen.filter(|chosen| chosen.address.is_some_and(|address| !address.is_loopback())).cloned().collect()
}

/// Adds to `reports` what each node reached. Where the launch fails, that stays unknown.
pub(super) fn try_ring(nodes: Nodes, reports: &mut [NodeReport]) {
    let chosen: Vec<_> = reports.iter().map(|node| (node.name.clone(), reachable(node))).collect();
    if chosen.len() < 2 || chosen.iter().all(|(_, addresses)| addresses.is_empty()) {
        return;
    }
    let member = |(name, chosen): &(String, Vec<ChosenAddress>)| {
        (name.clone(), chosen.iter().filter_map(|it| it.address).collect())
    };
    let ring = Ring { port: fastrand::u16(PORTS), nodes: chosen.iter().map(member).collect() };
    let mut replies: std::collections::HashMap<_, _> =
        nodes.query_each(reach(ring), DEADLINE).into_iter().flatten().collect();
    for (report, (next, addresses)) in reports.iter_mut().zip(chosen.iter().cycle().skip(1)) {
        let reached = replies.remove(&report.name).and_then(Result::ok);
        report.reached = reached.map(|reached| (next.clone(), addresses.iter().cloned().zip(reached).collect()));
    }
}
