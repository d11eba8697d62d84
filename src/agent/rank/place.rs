//! A rank's place in its launch.

use anyhow::{Context, Result};

use crate::launch::Identity;
use crate::model::environment::Environment;
use crate::model::launcher::LauncherKind;
use crate::protocol::order::Order;

const SAMPLED_RANKS: u32 = 4;

#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub rank: u32,
    pub ranks: u32,
    /// The rank's index on its node.
    pub local_rank: u32,
    /// How many ranks the node has.
    pub local_size: u32,
}

impl Place {
    /// From the launcher's variables or, where those are unset, from the placement that was asked for.
    pub(crate) fn of(order: &Order, env: &Environment) -> Result<Self> {
        let identity = Identity::from_env(order.launcher, env).with_context(|| {
            format!(
                "the agent cannot tell its rank: no variable of a {} launcher is set. Name the launcher's kind with --launcher",
                order.launcher
            )
        })?;
        let (rank, per_node) = (identity.rank, order.per_node.max(1));
        let from_this_node_on = order.ranks.saturating_sub(rank - rank % per_node);
        let planned = match identity.local_rank.filter(|_| order.launcher == LauncherKind::Flux) {
            // Flux evens the nodes out: 4, 3 and 3 of 10.
            Some(local_rank) => {
                let nodes = order.ranks.div_ceil(per_node).max(1);
                let (least, fuller) = (order.ranks / nodes, order.ranks % nodes);
                least + u32::from(rank.saturating_sub(local_rank) < fuller * (least + 1))
            }
            None => from_this_node_on.clamp(1, per_node),
        };
        Ok(Self {
            rank,
            ranks: order.ranks,
            local_rank: identity.local_rank.unwrap_or(rank % per_node),
            local_size: identity.local_size.unwrap_or(planned),
        })
    }

    /// Whether this rank is among the few that report which files they used.
    pub(crate) fn is_sampled(&self) -> bool {
        self.is_one_of(SAMPLED_RANKS)
    }

    /// Whether this rank is among `count` ranks that are spread evenly from the first to the last.
    pub(crate) fn is_one_of(&self, count: u32) -> bool {
        let last = u64::from(self.ranks.saturating_sub(1));
        let steps = u64::from(count.saturating_sub(1)).max(1);
        (0..u64::from(count)).any(|step| last * step / steps == u64::from(self.rank))
    }
}
