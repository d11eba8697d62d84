//! Looks at running ranks from outside: finds them, reads their stacks, and leaves them as they were.
//!
//! Only `launchprobe sample` does this, as a process of its own. The agent of every rank stays small, and whatever
//! happens to that process, the kernel lets the ranks go on.

mod blocked;
mod calls;
mod capture;
mod python;
mod rank;
mod ranks;
mod unwind;

use std::collections::BTreeMap;
use std::sync::mpsc;
use std::time::Duration;

use crate::host::processes::READ_TIMEOUT;
use crate::host::{deadline, node_name};
use crate::model::snapshot::{NodeSample, Position, SampledRank};
use crate::protocol::sample_request::{SampleRequest, Scope};
use rank::{Look, Subject};
use unwind::Objects;

const BETWEEN_LOOKS: Duration = Duration::from_millis(25);
const LOOKS: usize = 3;
/// Reading a rank's libraries takes longer than this only where their filesystem hangs.
const UNWIND_TIMEOUT: Duration = Duration::from_secs(5);

/// The ranks of this node that `request` selects, for each launch that has any.
pub(crate) fn sample(request: &SampleRequest) -> Vec<NodeSample> {
    let found = ranks::find(request);
    let subjects: Vec<Subject> = found.iter().map(|rank| rank.subject.clone()).collect();
    let mut looks = vec![Vec::new(); subjects.len()];
    // An agent knows by other means whether its rank advances.
    for round in 0..if matches!(request.scope, Scope::Rank(_)) { 1 } else { LOOKS } {
        if round > 0 {
            std::thread::sleep(BETWEEN_LOOKS);
        }
        let works = subjects.iter().cloned().map(|subject| move || Look::at(&subject));
        let taken = deadline::all_within(2 * READ_TIMEOUT, works);
        looks.iter_mut().zip(taken).for_each(|(all, look)| all.extend(look.flatten()));
    }

    let (done, results) = mpsc::channel();
    let fallbacks: Vec<_> = subjects.iter().zip(&looks).map(|(subject, looks)| rank::unread(subject, looks)).collect();
    let _ = std::thread::Builder::new().spawn(move || {
        let mut objects = Objects::default();
        subjects
            .iter()
            .zip(looks)
            .all(|(subject, looks)| done.send(rank::locate(subject, &looks, &mut objects)).is_ok())
    });
    let mut located = std::iter::from_fn(|| results.recv_timeout(UNWIND_TIMEOUT).ok()).fuse();

    let mut samples: BTreeMap<String, NodeSample> = BTreeMap::new();
    for (rank, fallback) in found.into_iter().zip(fallbacks) {
        let (position, progress): (Position, _) = located.next().unwrap_or((fallback, 0));
        let empty = || NodeSample { node: node_name(), launch: rank.launch.clone(), ..NodeSample::default() };
        let sample = samples.entry(rank.launch.clone()).or_insert_with(empty);
        let position = sample.positions.iter().position(|known| *known == position).unwrap_or_else(|| {
            sample.positions.push(position);
            sample.positions.len() - 1
        });
        sample.size = sample.size.max(rank.size);
        sample.ranks.push(SampledRank { rank: rank.rank, position, progress });
    }
    samples.into_values().collect()
}
