//! What can go wrong on one node, in a form that is the same on every node.

use std::io::{self, ErrorKind};
use std::time::Duration;

use nix::errno::Errno;
use serde::{Deserialize, Serialize};
use thiserror::Error;

use crate::model::text::OsText;

/// The words name no node, so that nodes with one problem fold into one line.
#[derive(Clone, Debug, Error, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum NodeError {
    /// A filesystem gave no answer. Without a path, the directory is the one that was asked about.
    #[error("{} does not answer within {} s", .0.as_ref().map_or("it".into(), OsText::to_string), .1.as_secs())]
    Hung(Option<OsText>, Duration),
    #[error("it does not exist")]
    Missing,
    #[error("it is mounted read-only")]
    ReadOnly,
    #[error("it is full")]
    Full,
    #[error("your quota there is used up")]
    OverQuota,
    #[error("its mount is stale")]
    Stale,
    #[error("launchprobe could not be started")]
    NotReached,
    #[error("no answer came in time")]
    NoReply,
    /// The route of a pack failed, so another is worth a try.
    #[error("the pack did not arrive: {0}")]
    NotDelivered(String),
    #[error("another job is making the same copy")]
    CopyTaken,
    /// Anything that no caller tells apart.
    #[error("{0}")]
    Other(String),
}

impl NodeError {
    pub fn is_hang(&self) -> bool {
        matches!(self, Self::Hung(..))
    }
}

impl From<io::Error> for NodeError {
    fn from(error: io::Error) -> Self {
        match (error.kind(), error.raw_os_error()) {
            (ErrorKind::NotFound, _) => Self::Missing,
            (ErrorKind::ReadOnlyFilesystem, _) => Self::ReadOnly,
            (ErrorKind::StorageFull, _) => Self::Full,
            (ErrorKind::QuotaExceeded, _) => Self::OverQuota,
            (ErrorKind::PermissionDenied, _) => Self::Other("permission is denied".into()),
            (ErrorKind::StaleNetworkFileHandle | ErrorKind::NotConnected, _) => Self::Stale,
            (_, Some(code)) => Self::Other(Errno::from_raw(code).desc().into()),
            (kind, None) => Self::Other(kind.to_string()),
        }
    }
}

impl From<anyhow::Error> for NodeError {
    fn from(error: anyhow::Error) -> Self {
        error.downcast_ref().cloned().unwrap_or_else(|| Self::Other(format!("{error:#}")))
    }
}
