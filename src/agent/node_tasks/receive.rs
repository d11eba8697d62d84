//! A node's part in the delivery of a pack.

use std::fs::{self, File};
use std::io::{self, BufReader, ErrorKind, Read};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::Signal;

use super::location_check::view_all;
use crate::host::processes::die_with_parent;
use crate::model::owner::Owner;
use crate::model::text::OsText;
use crate::protocol::node_error::NodeError;
use crate::protocol::node_task::{CopyState, Delivery, DirToCheck, NodeReply, Route};
use crate::stage::ownership::reuse;
use crate::stage::pack::{Index, unpack_to};
use crate::stage::relocate::mpi_library::InMemory;
use crate::stage::{self, Marked};

/// A broadcast that has written nothing for this long is taken to have failed.
const SILENCE: Duration = Duration::from_secs(120);
const TICK: Duration = Duration::from_millis(10);

pub(super) fn find_copies(dir: &DirToCheck, names: &[OsText]) -> Result<NodeReply, NodeError> {
    fs::create_dir_all(dir.dir.path())?;
    let view = view_all(std::slice::from_ref(dir), true).pop().ok_or(NodeError::NoReply)??;
    let states = names.iter().map(|name| reuse::state(&dir.dir.path().join(name.path()))).collect();
    Ok(NodeReply::Copies(Box::new(view), states))
}

pub(super) fn abandon(dirs: &[OsText], owner: &Owner) -> Result<()> {
    let own = dirs.iter().filter_map(|dir| Marked::read(dir.path())).filter(|marked| marked.owner == *owner);
    own.map(|marked| remove_now(&marked.dir)).fold(Ok(()), Result::and)
}

/// A daemon whose broadcast failed keeps its file open, and only an empty file takes no room then.
fn remove_now(dir: &Path) -> Result<()> {
    let _ = File::options().write(true).truncate(true).open(dir.join(ARRIVING));
    stage::remove(dir)
}

/// The name of a pack in the directory to which the scheduler sends it.
pub(crate) const ARRIVING: &str = ".launchprobe-pack";

/// After an error the driver has the copy removed.
pub(super) fn receive(delivery: &Delivery) -> Result<()> {
    match &delivery.route {
        Route::File(file) => {
            let opened = File::open(file.path());
            fill(
                delivery,
                opened.with_context(|| format!("cannot open {file}, which every node must be able to read"))?,
            )
        }
        Route::Arriving { file, len } => {
            let mut arriving = Arriving { path: file.path(), file: None, left: *len };
            fill(delivery, &mut arriving)?;
            // The scheduler needs the directory until its last block.
            io::copy(&mut arriving, &mut io::sink())?;
            stage::remove(file.path().parent().unwrap_or(file.path()))
        }
        Route::Mpi { file, program, library } => through_mpi(delivery, file, program, library.as_ref()),
    }
}

fn fill(delivery: &Delivery, pack: impl Read) -> Result<()> {
    let root = delivery.root.path();
    match reuse::state(root) {
        CopyState::Whole => return Ok(()),
        CopyState::Taken => bail!(NodeError::CopyTaken),
        CopyState::Absent => {}
    }
    let mut pack = BufReader::with_capacity(1 << 20, pack);
    let index = Index::read(&mut pack)?;
    ensure!(index.id == delivery.id, "the pack was replaced while it was being sent. Run the command again");
    stage::claim(root, &delivery.owner).map_err(|error| {
        match error.downcast_ref::<io::Error>().map(io::Error::kind) {
            Some(ErrorKind::AlreadyExists) => NodeError::CopyTaken.into(),
            _ => error,
        }
    })?;
    unpack_to(&index, &mut pack, root, delivery.run_root.path())?;
    reuse::note_names(root)
}

fn through_mpi(delivery: &Delivery, file: &OsText, program: &OsText, library: Option<&OsText>) -> Result<()> {
    let failed = |why: String| NodeError::NotDelivered(format!("{program} {why}"));
    let copy = library.map(|library| InMemory::new(program.path(), library.path())).transpose()?;
    let mut command = Command::new(copy.as_ref().map_or(program.path().to_owned(), InMemory::path));
    command.arg("--broadcast").arg(file).stdin(Stdio::null()).stdout(Stdio::piped());
    die_with_parent(&mut command, Signal::SIGKILL);
    let mut child = command.spawn().map_err(|error| failed(format!("cannot be executed: {error}")))?;
    let mut pack = child.stdout.take().context("the broadcast has no output")?;
    let filled = fill(delivery, &mut pack);
    // The other nodes may get their bytes through this one.
    io::copy(&mut pack, &mut io::sink())?;
    match child.wait()? {
        status if status.success() || filled.is_ok() => filled,
        status => bail!(failed(format!("ended with {status}"))),
    }
}

/// A file that another process is writing from start to end.
struct Arriving<'a> {
    path: &'a Path,
    file: Option<File>,
    left: u64,
}

impl Read for Arriving<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let began = Instant::now();
        while self.left > 0 && !bytes.is_empty() {
            self.file = self.file.take().or_else(|| File::open(self.path).ok());
            match self.file.as_mut().map_or(Ok(0), |file| file.take(self.left).read(bytes))? {
                0 if began.elapsed() > SILENCE => return Err(io::Error::other("the broadcast has stopped")),
                0 => std::thread::sleep(TICK),
                read => {
                    self.left -= read as u64;
                    return Ok(read);
                }
            }
        }
        Ok(0)
    }
}
