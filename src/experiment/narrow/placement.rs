//! `--for ranks` and `--for nodes`: how large the job must be, and where it must run.

use anyhow::{Result, ensure};

use super::command;
use super::session::Session;
use crate::analysis::search::{needed_nodes, smallest_size};
use crate::experiment::lifecycle::Experiment;
use crate::experiment::plan::design::Design;
use crate::experiment::plan::setup::Setup;
use crate::journal::search::{Conclusion, Found, Goal, NodeSet, SearchResult, Size, Target};
use crate::model::hostlist;
use crate::model::hostlist::short_name;
use crate::model::shape::Shape;
use crate::model::text::{counted, printable};

/// Nodes report their full names, and schedulers often use short ones.
fn same_node(a: &str, b: &str) -> bool {
    a == b || short_name(a) == b || a == short_name(b)
}

/// Puts `setup` on the nodes that it failed on, and gives the design every node that a trial may use.
pub fn prepare(design: &mut Design, setup: &mut Setup, goal: &Goal) -> Result<()> {
    let mut hosts = design.site.allocation.as_ref().map(|allocation| allocation.hosts.clone()).unwrap_or_default();
    let mut wanted = goal.nodes.clone();
    if goal.target == Target::Nodes {
        ensure!(
            hosts.len() > 1,
            "--for nodes compares nodes, so it needs an allocation of two or more. Run it inside one"
        );
        let among =
            goal.among.iter().map(|list| hostlist::expand(&list.to_string_lossy())).collect::<Result<Vec<_>>>()?;
        if !among.is_empty() {
            wanted = among.concat();
            wanted.sort_unstable();
            wanted.dedup();
            for node in &wanted {
                let (node, all) = (printable(node), hostlist::fold(&hosts));
                ensure!(
                    hosts.iter().any(|host| same_node(host, &node)),
                    "--among names {node}, and the allocation has only {all}"
                );
            }
            setup.shape.ranks = setup.shape.per_node.saturating_mul(wanted.len() as u32);
        }
    }
    hosts.sort_by_key(|host| !wanted.iter().any(|node| same_node(host, node)));
    let on = |nodes: usize| hosts.iter().take(nodes).cloned().collect::<Vec<_>>();
    setup.shape.hosts = on(setup.shape.nodes() as usize);
    design.shapes = vec![setup.shape.clone()];
    // Spare nodes stand in for the suspects, so they need the copies too.
    let with_spares = on(2 * setup.shape.hosts.len() + 1);
    if goal.target == Target::Nodes && with_spares.len() > setup.shape.hosts.len() {
        design.shapes.push(filling(with_spares, &setup.shape));
    }
    Ok(())
}

pub fn warn_of_other_nodes(experiment: &mut Experiment, goal: &Goal) -> Result<()> {
    let hosts = experiment.cx.design.largest().hosts;
    let absent: Vec<_> = goal.nodes.iter().filter(|node| !hosts.iter().any(|host| same_node(host, node))).collect();
    if hosts.is_empty() || absent.is_empty() || !goal.among.is_empty() {
        return Ok(());
    }
    experiment.cx.warn(format!(
        "The run failed on nodes that this allocation lacks: {}. Others take their place.",
        printable(&hostlist::fold(absent))
    ))
}

/// Every one of `hosts` filled as in `like`.
fn filling(hosts: Vec<String>, like: &Shape) -> Shape {
    Shape { ranks: like.per_node.saturating_mul(hosts.len() as u32), per_node: like.per_node, hosts }
}

pub fn ranks(session: &mut Session) -> SearchResult {
    let mut setup = session.setup.clone();
    let whole = setup.shape.clone();
    // Part of one node, and then whole nodes.
    let is_size =
        |ranks: &u32| *ranks < whole.per_node || ranks.is_multiple_of(whole.per_node) || *ranks == whole.ranks;
    let sizes: Vec<usize> = (1..=whole.ranks).filter(is_size).map(|ranks| ranks as usize).collect();
    let shape = |ranks: u32| {
        let hosts = whole.hosts.iter().take(ranks.div_ceil(whole.per_node) as usize).cloned().collect();
        Shape { ranks, per_node: whole.per_node.min(ranks), hosts }
    };
    let shrunk = smallest_size(&sizes, session.goal.tally, &mut |job| {
        setup.shape = shape(*job.first()? as u32);
        session.fails(counted(setup.shape.ranks, "rank"), &setup)
    });
    let mut narrowed =
        SearchResult { conclusion: shrunk.conclusion, failing: shrunk.with, found: Found::Nothing, command: None };
    if let Some(&ranks) = shrunk.job.first() {
        let below = sizes.iter().rfind(|&&size| size < ranks).map(|&size| size as u32);
        let (ranks, below) = (ranks as u32, below.filter(|_| shrunk.conclusion == Conclusion::Confirmed));
        narrowed.found = Found::Ranks(Size {
            ranks,
            nodes: shape(ranks).nodes(),
            smaller: below.map(|size| (size, shrunk.smaller)),
        });
        narrowed.command =
            command::run(session, |settings| settings.launch.ranks = below.into_iter().chain([ranks]).collect());
    }
    narrowed
}

pub fn nodes(session: &mut Session) -> SearchResult {
    let mut setup = session.setup.clone();
    let (whole, hosts) = (setup.shape.clone(), session.experiment.cx.design.largest().hosts);
    let names = |job: &[usize]| job.iter().filter_map(|&node| hosts.get(node).cloned()).collect::<Vec<_>>();
    let shrunk = needed_nodes(whole.hosts.len(), hosts.len(), session.goal.tally, &mut |job| {
        setup.shape = filling(names(job), &whole);
        setup.shape.ranks = setup.shape.ranks.min(whole.ranks);
        session.fails(format!("on {}", hostlist::fold(&setup.shape.hosts)), &setup)
    });
    let job = names(&shrunk.job);
    let command = (!job.is_empty()).then(|| command::narrow_among(session, [hostlist::fold(&job).into()]));
    let found = NodeSet { job, needed: shrunk.needed.as_deref().map(names), replaced: shrunk.others };
    let found = if found.job.is_empty() { Found::Nothing } else { Found::Nodes(found) };
    SearchResult { conclusion: shrunk.conclusion, failing: shrunk.with, found, command }
}
