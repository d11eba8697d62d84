//! Compares where the ranks ran, and how they were bound, with the plan.

use std::collections::BTreeSet;

use super::rank_records::RankRecords;
use crate::model::binding::AskedBinding;
use crate::model::hostlist::{self, short_name};
use crate::model::shape::Shape;
use crate::model::text::counted;

/// How the launch's nodes differ from those of `shape`. Unknown, and so `None`, unless every rank has started.
pub(crate) fn misplacement(tally: &RankRecords, shape: &Shape) -> Option<String> {
    let mut counts = vec![0_u32; tally.nodes.len()];
    for heard in &tally.ranks {
        *counts.get_mut(heard.node?)? += 1;
    }
    let (planned, most) = (shape.nodes() as usize, counts.iter().copied().max()?);
    let ranks = counted(shape.ranks, "rank");
    if counts.len() != planned || most > shape.per_node {
        let (used, planned) = (counted(counts.len(), "node"), counted(planned, "node"));
        return Some(format!(
            "The launcher put {ranks} on {used}, up to {most} on one, and the plan has {planned} with up to {}",
            shape.per_node
        ));
    }
    // A scheduler may know all its nodes by other names than their own.
    let hosts: BTreeSet<_> = shape.hosts.iter().map(|host| short_name(host)).collect();
    let (known, others): (Vec<_>, Vec<_>) = tally.nodes.iter().partition(|node| hosts.contains(short_name(node)));
    (!known.is_empty() && !others.is_empty())
        .then(|| format!("The launcher put some of {ranks} on {}, outside the plan", hostlist::fold(others)))
}

/// Warnings on ranks that did not get what was `asked`, or that crowd onto a part of their node.
pub(crate) fn misbinding(tally: &RankRecords, asked: AskedBinding) -> Vec<String> {
    let mut warnings = Vec::new();
    let cpus: Vec<_> = tally.bindings.iter().map(|binding| binding.cpu_list()).collect();
    let fewest = cpus.iter().flatten().map(Vec::len).min();
    if let Some((asked, got)) = asked.cpus.zip(fewest).filter(|&(asked, got)| got < asked as usize) {
        warnings.push(format!("Each rank was to have {}, and some are bound to {got}.", counted(asked, "CPU")));
    }
    if asked.is_bound && tally.ranks.len() > tally.nodes.len() && cpus.contains(&None) {
        warnings.push("The ranks were to be bound to CPUs, and some may run on every CPU of their node.".into());
    }
    let fewest = tally.bindings.iter().map(|binding| binding.gpu_count()).min();
    match asked.gpus.zip(fewest) {
        Some((asked, Some(got))) if got < asked => {
            warnings.push(format!("Each rank was to have {}, and some see {got}.", counted(asked, "GPU")));
        }
        Some((1.., None)) => warnings.push("GPUs were asked for, and no variable shows some ranks which.".into()),
        _ => {}
    }

    let mut on_node = vec![Vec::new(); tally.nodes.len()];
    for (node, binding) in tally.ranks.iter().filter_map(|heard| heard.node.zip(heard.binding)) {
        on_node[node].push(cpus[binding as usize].as_ref());
    }
    let crowded = on_node.iter().find_map(|ranks| {
        let shared: BTreeSet<_> = ranks.iter().copied().collect::<Option<Vec<_>>>()?.into_iter().flatten().collect();
        (shared.len() < ranks.len()).then(|| (ranks.len(), counted(shared.len(), "CPU")))
    });
    warnings.extend(crowded.map(|(ranks, cpus)| {
        format!(
            "On some nodes {ranks} ranks are bound to {cpus} in all, which slows them. Check the launcher's binding."
        )
    }));
    warnings
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::binding::Binding;
    use crate::protocol::record::Record;

    fn tally(ranks: &[(&str, &str, Option<&str>)]) -> RankRecords {
        let mut tally = RankRecords::new(ranks.len() as u32);
        for (rank, (node, cpus, gpus)) in (0..).zip(ranks) {
            tally.add(rank, Record::Start(node.to_string()));
            tally.add(rank, Record::Binding(Binding { cpus: cpus.to_string(), gpus: gpus.map(Into::into) }));
        }
        tally
    }

    #[test]
    fn other_nodes_than_planned_are_reported_and_other_names_are_not() {
        let shape = Shape { ranks: 4, per_node: 2, hosts: vec!["a.site".into(), "b".into()] };
        let on = |nodes: [&str; 4]| misplacement(&tally(&nodes.map(|node| (node, "", None))), &shape);
        assert_eq!([on(["a", "b", "a", "b"]), on(["x", "x", "y", "y"])], [None, None]);
        assert!(on(["a"; 4]).unwrap().contains("4 ranks on 1 node"));
        assert!(on(["a", "a", "a", "b"]).unwrap().contains("up to 3 on one"));
        assert!(on(["a", "a", "c", "c"]).unwrap().contains("on c, outside"));
    }

    #[test]
    fn binding_is_held_against_what_was_asked() {
        let asked = AskedBinding { cpus: Some(2), is_bound: true, gpus: Some(1) };
        let said = |ranks: &[_]| misbinding(&tally(ranks), asked).join(" ");
        assert_eq!(said(&[("a", "0-1", Some("0")), ("a", "2,3", Some("1"))]), "");
        let crowded = said(&[("a", "0", Some("-1")), ("a", "0", Some("0"))]);
        assert!(["bound to 1.", "some see 0", "2 ranks are bound to 1 CPU"].iter().all(|it| crowded.contains(it)));
        let free = said(&[("a", "", None), ("a", "", None)]);
        assert!(free.contains("every CPU") && free.contains("no variable"), "{free}");
    }
}
