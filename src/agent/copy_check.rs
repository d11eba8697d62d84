//! What a kept copy's `start` runs first: is the copy still that of the user's code?
//!
//! The first rank to arrive on a node looks at the originals, and tells the node's other ranks.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::poll::{PollFd, PollFlags, poll};

use super::rendezvous;
use crate::host::deadline;
use crate::launch::Identity;
use crate::model::environment::Environment;
use crate::model::launcher::LauncherKind;
use crate::stage::{Changes, Sources};

/// The original's filesystem may be the reason for the copy.
const TIMEOUT: Duration = Duration::from_secs(20);
/// A rank that comes later than this after the one before it looks for itself.
const NEXT_RANK_MS: u16 = 500;

/// Fails if the copy at `root` would run stale code.
pub fn check_copy(root: &Path) -> Result<()> {
    let changes = match asked_once_a_node(root) {
        Ok(changes) => changes,
        Err(_) => look(root),
    };
    let Some(changes) = changes else { return Ok(()) };
    ensure!(
        changes.code.is_empty(),
        "{} changed since this copy was made, so the copy would run old code. Stage it again:\n  {}",
        Changes::described(&changes.code),
        changes.restage
    );
    Ok(())
}

fn asked_once_a_node(root: &Path) -> Result<Option<Changes>> {
    let identity = Identity::from_env(LauncherKind::Template, &Environment::current()).context("no launcher")?;
    let (mut socket, listener) = rendezvous::connect("copy", crc32fast::hash(root.as_os_str().as_encoded_bytes()))?;
    if let Some(listener) = listener {
        let changes = look(root);
        // This rank's own connection is the first.
        let _ = serve(&listener, identity.local_size.unwrap_or(u32::MAX), &serde_json::to_vec(&changes)?);
        return Ok(changes);
    }
    let mut answer = Vec::new();
    socket.set_read_timeout(Some(TIMEOUT * 2))?;
    socket.read_to_end(&mut answer)?;
    Ok(serde_json::from_slice(&answer)?)
}

fn serve(listener: &UnixListener, ranks: u32, answer: &[u8]) -> io::Result<()> {
    for _ in 0..ranks {
        if poll(&mut [PollFd::new(listener.as_fd(), PollFlags::POLLIN)], NEXT_RANK_MS)? == 0 {
            break;
        }
        let (mut socket, _) = listener.accept()?;
        if rendezvous::is_same_user(&socket) {
            let _ = socket.set_write_timeout(Some(Duration::from_secs(1))).and_then(|()| socket.write_all(answer));
        }
    }
    Ok(())
}

/// `None` if that cannot be told, which the user is warned of.
fn look(root: &Path) -> Option<Changes> {
    let owned = root.to_owned();
    let changes = deadline::within(TIMEOUT, move || Some(Sources::read(&owned)?.changes(&owned, true))).flatten();
    let warning = match &changes {
        None => "the original cannot be compared with this copy, so whether the copy is current is unknown".to_owned(),
        Some(changes) if changes.data.is_empty() => return Some(changes.clone()),
        Some(changes) => format!(
            "{} changed, and this copy keeps its own, which is read-only or was written by a program. To stage it again: {}",
            Changes::described(&changes.data),
            changes.restage
        ),
    };
    let _ = writeln!(io::stderr(), "launchprobe: warning: {warning}");
    changes
}
