//! What `doctor` asks of its agents, and what the agents ask of their probes.

use serde::{Deserialize, Serialize};

use crate::model::text::OsText;

/// Sets the probe's reports apart from whatever a wrap prints.
pub const MARK: &str = "@seen ";

/// What to examine, and under what.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DoctorRequest {
    /// The command before each rank's probe.
    pub wrap: Vec<String>,
    /// Variables to set, beside those that the launcher gave the rank.
    pub env: Vec<(String, String)>,
    /// The user's executable.
    pub program: Option<OsText>,
    /// Directories to look at, each with whether to try writing there.
    pub locations: Vec<(OsText, bool)>,
    /// How long a GPU's driver has to start, where the launch's deadline is the user's.
    pub driver_timeout: Option<std::time::Duration>,
}

/// One rank's share of a request.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DoctorRankRequest {
    pub request: DoctorRequest,
    /// The name to use in `/dev/shm`.
    pub segment: String,
    /// Whether this probe also reports the node's facts.
    pub leads: bool,
}
