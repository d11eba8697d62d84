//! The rank that made MPI abort the job.
//!
//! An abort asks the launcher to kill every rank, the caller too, so its agent cannot tell it from
//! the victims. MPI's own message can.

use std::sync::LazyLock;

use regex::Regex;

use super::launched::Launched;

static MESSAGES: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let forms = [
        r"MPI_ABORT was invoked on rank ([0-9]+) in communicator MPI_COMM_WORLD",
        r"\*\*\* reported by process \[[0-9]+,([0-9]+)\]",
        r"Abort\(-?[0-9]+\) on node ([0-9]+) \(rank",
        r"MPICH ERROR \[Rank ([0-9]+)\] .* - Abort\(",
        r"application called MPI_Abort\([^)\n]*\) - process ([0-9]+)",
    ];
    Regex::new(&forms.join("|")).ok()
});

/// The first rank that the output names. An abort after the deadline is part of the teardown.
pub(crate) fn aborted_by(launched: &Launched) -> Option<u32> {
    if launched.tally.overdue || launched.stop.is_some() {
        return None;
    }
    named_in(&launched.output.text()).filter(|&rank| launched.tally.node_of(rank).is_some())
}

fn named_in(output: &str) -> Option<u32> {
    MESSAGES.as_ref()?.captures(output)?.iter().skip(1).flatten().next()?.as_str().parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_world_rank_in_each_mpis_words() {
        assert_eq!(named_in("[n1:7] *** reported by process [992542721,12]"), Some(12));
        assert_eq!(named_in("Abort(1) on node 5 (rank 1 in comm -2080374784): application called"), Some(5));
        assert_eq!(named_in("MPICH ERROR [Rank 7] [job id 1.0] [nid1] - Abort(-1) (rank 0 in comm 0): x"), Some(7));
        assert_eq!(named_in("MPI_ABORT was invoked on rank 1 in communicator MPI COMMUNICATOR 3 SPLIT FROM 0"), None);
    }
}
