//! Each location's filesystem on the nodes, and how trials changed the clients' counters.

use std::collections::BTreeSet;

use crate::report::cell::key_columns;
use crate::report::formats::page::{Column, Page};
use crate::report::summary::Summary;

/// Writes nothing if every location is a local disk: the table of cells already says so.
pub(crate) fn section(page: &mut Page, summary: &Summary) {
    let locations = summary.source.locations.values();
    let known: Vec<_> = locations.filter_map(|location| Some((location, location.filesystem.as_ref()?))).collect();
    if known.iter().all(|(_, filesystem)| filesystem.node_local) {
        return;
    }
    page.heading("Filesystems, as the nodes see them");
    for (location, filesystem) in known {
        let (name, outline, mount_point) = (&location.name, filesystem.outline(), &filesystem.mount_point);
        let own = if filesystem.node_local { ", each node's own" } else { "" };
        page.prose(1, &format!("{name}: {outline} at {mount_point}{own}"));
    }

    let names = summary.cells.iter().flat_map(|cell| cell.counters.keys());
    // The bytes that a process read say nothing about which filesystem served them.
    let names: BTreeSet<&String> = names.filter(|name| *name != "io.rchar").collect();
    if names.is_empty() {
        return;
    }
    let column = |name: &String| {
        let figure = |change: u64| match name.ends_with("bytes") {
            true => bytesize::ByteSize(change).display().si().to_string(),
            false => indicatif::HumanCount(change).to_string(),
        };
        // An unchanged counter is not sent, so a missing counter is 0 wherever other counters were sent.
        let changes = summary.cells.iter().map(|cell| &cell.counters);
        Column::figures(name, changes.map(|all| (!all.is_empty()).then(|| figure(all.get(name).copied().unwrap_or(0)))))
    };
    page.gap();
    page.table(&key_columns(&summary.source.plan.cells), &names.into_iter().map(column).collect::<Vec<_>>());
    page.gap();
    page.prose(
        1,
        "A trial's median change, summed over the nodes. io counts one rank of each; the others count whole nodes, \
         with other jobs, and net with the job's own traffic.",
    );
}
