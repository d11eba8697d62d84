//! The processors and GPUs that a launcher gave a rank.

use serde::{Deserialize, Serialize};

/// Every rank sends one, hence the short names.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Binding {
    /// The CPUs on which it may run, as `0-3,8`. Empty if that is all of its node's.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub cpus: String,
    /// The GPUs that its variables show it, as `0,1`. `None` if no variable limits them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpus: Option<String>,
}

/// What the launcher was asked to give each rank. `None` where nothing was said.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AskedBinding {
    pub cpus: Option<u32>,
    /// Whether ranks were to be bound to a part of their node.
    pub is_bound: bool,
    pub gpus: Option<u32>,
}

impl Binding {
    /// `None` for a rank that is not bound.
    pub fn cpu_list(&self) -> Option<Vec<u32>> {
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            Some(first.parse().ok()?..=last.parse::<u16>().ok()?.into())
        };
        Some(self.cpus.split(',').map(range).collect::<Option<Vec<_>>>()?.into_iter().flatten().collect())
    }

    pub fn gpu_count(&self) -> Option<u32> {
        // Flux hides every GPU with -1, and Slurm with a word.
        let is_gpu = |name: &&str| !["", "-1", "NoDevFiles"].contains(name);
        self.gpus.as_ref()?.split(',').filter(is_gpu).count().try_into().ok()
    }
}
