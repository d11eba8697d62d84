//! The sizes of a run's launches.

use anyhow::{Result, bail, ensure};

use super::site::Site;
use crate::config::settings::{Launch, MAX_RANKS};
use crate::launch::{self, Allocation};
use crate::model::launcher::LauncherKind;
use crate::model::shape::Shape;
use crate::model::text::counted;

const DEFAULT_RANKS: u32 = 4;

/// The shapes that were asked for, smallest first. Ranks a node are the same in all that fill one.
pub fn shapes(launch: &Launch, allocation: Option<&Allocation>) -> Result<Vec<Shape>> {
    let hosts = allocation.map_or(&[][..], |allocation| &allocation.hosts);
    let host_count = u32::try_from(hosts.len()).unwrap_or(u32::MAX).max(1);
    let tasks = allocation.and_then(|allocation| allocation.tasks);
    let most_ranks = launch.ranks.iter().copied().max();
    let allocated =
        allocation.map(|allocation| allocation.tasks_per_node.or(tasks.map(|tasks| tasks.div_ceil(host_count))));
    let by_launcher = launch.launcher_args.as_ref().and_then(|args| launch::ranks_per_node(&args.words));
    if let Some((ours, theirs)) = launch.ranks_per_node.zip(by_launcher).filter(|(ours, theirs)| ours != theirs) {
        bail!("--ranks-per-node is {ours}, and --launcher-args ask for {theirs} ranks a node. Give only one of them");
    }
    let asked = launch.ranks_per_node.or(by_launcher);
    let per_node = asked.unwrap_or_else(|| match (allocated, most_ranks) {
        (None, ranks) => ranks.unwrap_or(DEFAULT_RANKS),
        (Some(allocated), ranks) => allocated.unwrap_or(1).max(ranks.unwrap_or(1).div_ceil(host_count)),
    });

    if let Some(&nodes) = launch.nodes.iter().max().filter(|&&nodes| !hosts.is_empty() && nodes > host_count) {
        bail!("-N asks for {nodes} nodes, and the allocation has {host_count}. Ask for fewer, or get a larger one");
    }
    let on_nodes = |nodes: u32| nodes.saturating_mul(per_node);
    let mut sizes: Vec<u32> = launch.ranks.iter().copied().chain(launch.nodes.iter().copied().map(on_nodes)).collect();
    if sizes.is_empty() {
        sizes.push(tasks.filter(|_| asked.is_none()).unwrap_or(on_nodes(host_count)));
    }
    sizes.sort_unstable();
    sizes.dedup();
    sizes.into_iter().map(|ranks| place(ranks, per_node, hosts)).collect()
}

/// `ranks` on the first of `hosts`, `per_node` on each.
pub fn place(ranks: u32, per_node: u32, hosts: &[String]) -> Result<Shape> {
    ensure!(ranks <= MAX_RANKS, "a launch can have at most {}. Ask for fewer", counted(MAX_RANKS, "rank"));
    let mut shape = Shape { ranks, per_node: per_node.min(ranks), hosts: Vec::new() };
    let nodes = shape.nodes() as usize;
    ensure!(
        hosts.is_empty() || nodes <= hosts.len(),
        "{} at {per_node} a node take {}, and the allocation has {}. Ask for fewer, or raise --ranks-per-node",
        counted(ranks, "rank"),
        counted(nodes, "node"),
        hosts.len()
    );
    shape.hosts = hosts.iter().take(nodes).cloned().collect();
    Ok(shape)
}

/// Refuses a shape whose nodes cannot be reached from here.
pub(crate) fn check_reach(site: &Site, launch: &Launch, launchers: &[LauncherKind], largest: &Shape) -> Result<()> {
    if largest.nodes() > 1
        && launchers.contains(&LauncherKind::Local)
        && launch.launcher_kind() != Some(LauncherKind::Torchrun)
    {
        bail!("the local launcher starts ranks on this node only. Choose another with --launcher, or ask for one node");
    }
    // A template, or a host list in the launcher's arguments, reaches nodes that are not known here.
    let mut args = launch.launcher_args.iter().flat_map(|args| &args.words);
    let names_hosts = |arg: &String| {
        ["host", "machinefile", "jobid"].iter().any(|word| arg.contains(word)) || ["-H", "-f"].contains(&arg.as_str())
    };
    if site.allocation.is_some()
        || args.any(names_hosts)
        || launchers.iter().all(|&kind| kind == LauncherKind::Template)
    {
        return Ok(());
    }
    let queues = |&kind: &LauncherKind| [LauncherKind::Srun, LauncherKind::Flux].contains(&kind);
    match allocation_line(site, launch, largest) {
        // Each launch would queue a job of its own.
        Some(line) if largest.nodes() > 1 || launchers.iter().any(queues) => {
            bail!(
                "this is not an allocation, and the run needs {}. Get one first: {line}",
                counted(largest.nodes(), "node")
            )
        }
        None if largest.nodes() > 1 => bail!(
            "{} nodes were asked for, and this is not an allocation. Run it inside one, or ask for one node",
            largest.nodes()
        ),
        _ => Ok(()),
    }
}

/// Outside an allocation: the command that gets the nodes of `shape`.
pub(crate) fn allocation_line(site: &Site, launch: &Launch, shape: &Shape) -> Option<String> {
    let (nodes, per_node) = (shape.nodes(), shape.per_node);
    let of_site = launch.allocate_with.as_ref().filter(|_| site.allocation.is_none());
    of_site
        .map(|line| launch::filled(line, nodes, per_node))
        .or_else(|| launch::login_node_hint(&site.env, nodes, per_node))
}

/// One rank on each of a shape's nodes.
pub fn one_a_node(shape: &Shape) -> Shape {
    Shape { ranks: shape.nodes(), per_node: 1, hosts: shape.hosts.clone() }
}

/// The shape for discovery: the smallest that was asked for, with two nodes or else two ranks if any has
/// them, since MPI loads a transport only where it has a use for it.
pub(crate) fn for_discovery(shapes: &[Shape]) -> Option<Shape> {
    let with_peers = shapes.iter().find(|shape| shape.ranks > 1).or(shapes.first());
    let shape = shapes.iter().find(|shape| shape.nodes() > 1).or(with_peers)?;
    let hosts = shape.hosts.iter().take(2).cloned().collect();
    Some(Shape { ranks: shape.ranks.min(shape.per_node.saturating_mul(2)), per_node: shape.per_node, hosts })
}
