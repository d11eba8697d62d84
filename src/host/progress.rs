//! A page of memory on which the built-in program shows the agent its current operation.
//!
//! A workload makes thousands of calls, and a frame for each call would swamp the launcher. The page costs a few
//! stores, and can still be read after the program has hung or crashed.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::FileExt;
use std::process::Command;
use std::sync::Mutex;

use memmap2::{MmapMut, MmapOptions};
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use rustix::fs::{MemfdFlags, memfd_create};

use super::descriptors::inherit;
use crate::model::stuck::Stuck;

const NAME: &str = "launchprobe-progress";
// Three words, then the operation's name, padded with NUL.
const STEPS: usize = 0;
const BYTES: usize = 8;
const ITERATION: usize = 16;
const OPERATION: usize = 24;
const LEN: usize = 128;

/// The agent's side.
#[derive(Debug)]
pub struct Page(File);

impl Page {
    /// A blank page with no name in any filesystem, so that nothing is left behind.
    pub fn create() -> io::Result<Self> {
        let file = File::from(memfd_create(NAME, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
        file.set_len(LEN as u64)?;
        fcntl(&file, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW))?;
        Ok(Self(file))
    }

    /// Lets `command` inherit the page, which must live until the spawn.
    pub fn hand_to(&self, command: &mut Command) {
        inherit(command, self.0.as_raw_fd());
    }

    /// The program's current operation, and its count of steps.
    pub fn read(&self) -> (Option<String>, u64) {
        let page = self.snapshot();
        (operation(&page), word(&page, STEPS))
    }

    /// Adds the operation, its size and its iteration to what is known of a rank.
    pub fn locate(&self, stuck: &mut Stuck) {
        let page = self.snapshot();
        stuck.operation = operation(&page);
        let known = |at| Some(word(&page, at)).filter(|&value| value > 0 && stuck.operation.is_some());
        (stuck.bytes, stuck.iteration) = (known(BYTES), known(ITERATION));
    }

    /// The program may be writing, so this reads until two readings agree.
    fn snapshot(&self) -> [u8; LEN] {
        let mut last = [0; LEN];
        for _ in 0..8 {
            let mut page = [0; LEN];
            if self.0.read_exact_at(&mut page, 0).is_err() || page == last {
                break;
            }
            last = page;
        }
        last
    }
}

fn word(page: &[u8], at: usize) -> u64 {
    page[at..].first_chunk().map_or(0, |bytes| u64::from_ne_bytes(*bytes))
}

fn operation(page: &[u8]) -> Option<String> {
    let name = page[OPERATION..].split(|&byte| byte == 0).next()?;
    (!name.is_empty()).then(|| String::from_utf8_lossy(name).into_owned())
}

/// The program's side. Does nothing without a page, as when no agent started the program.
#[derive(Debug)]
pub struct Progress(Option<Mutex<MmapMut>>);

impl Progress {
    /// Finds the page among the inherited descriptors, which needs no variable to survive a wrap.
    pub fn inherited() -> Self {
        let is_page = |entry: &fs::DirEntry| {
            fs::read_link(entry.path()).is_ok_and(|to| to.to_string_lossy().starts_with(&format!("/memfd:{NAME}")))
        };
        let entry = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten().find(is_page);
        Self(entry.and_then(|entry| map(entry.file_name().to_str()?.parse().ok()?)))
    }

    /// Marks the start of an operation. An empty name means no operation, and 0 means no size or iteration.
    pub fn enter(&self, operation: &str, bytes: usize, iteration: usize) {
        self.write(|page| {
            page[BYTES..ITERATION].copy_from_slice(&(bytes as u64).to_ne_bytes());
            page[ITERATION..OPERATION].copy_from_slice(&(iteration as u64).to_ne_bytes());
            let name = &operation.as_bytes()[..operation.len().min(LEN - OPERATION)];
            let (used, rest) = page[OPERATION..].split_at_mut(name.len());
            used.copy_from_slice(name);
            rest.fill(0);
        });
    }

    /// Says that the current operation has got further.
    pub fn advance(&self) {
        self.write(|_| {});
    }

    fn write(&self, change: impl FnOnce(&mut [u8])) {
        if let Some(Ok(mut page)) = self.0.as_ref().map(Mutex::lock) {
            change(&mut page);
            let steps = word(&page, STEPS).wrapping_add(1);
            page[STEPS..BYTES].copy_from_slice(&steps.to_ne_bytes());
        }
    }
}

fn map(fd: RawFd) -> Option<Mutex<MmapMut>> {
    // SAFETY: the file is sealed against shrinking, and the agent only reads it.
    unsafe { MmapOptions::new().len(LEN).map_mut(fd) }.ok().map(Mutex::new)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_agent_reads_the_last_operation_and_counts_steps() {
        let page = Page::create().unwrap();
        assert_eq!(page.read(), (None, 0));
        let progress = Progress(map(page.0.as_raw_fd()));
        progress.enter(&"long".repeat(100), 1, 1);
        progress.enter("Gatherv", 88, 3);
        progress.advance();
        assert_eq!(page.read(), (Some("Gatherv".into()), 3));
        let mut stuck = Stuck::default();
        page.locate(&mut stuck);
        assert_eq!((stuck.bytes, stuck.iteration), (Some(88), Some(3)));
        progress.enter("", 0, 0);
        assert_eq!(page.read(), (None, 4));
    }
}
