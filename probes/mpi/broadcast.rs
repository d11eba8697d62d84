//! Gives every rank a file that only one of them reads.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Context, Result};
use rsmpi::collective::SystemOperation;
use rsmpi::traits::{Communicator, CommunicatorCollectives, Root};

/// Small enough that a block is on its way down the tree while the ranks unpack the one before it.
const BLOCK: u64 = 1 << 20;

/// Writes the file to each rank's standard output. The lowest rank that has it sends it.
pub fn run(path: &Path) -> Result<()> {
    // MPI's own messages must not get into the file.
    let mut out = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    nix::unistd::dup2_stdout(io::stderr())?;
    let universe = rsmpi::initialize().context("MPI was initialised before main")?;
    let world = universe.world();
    // Thousands of ranks must not each look for the file, so the others do only if rank 0 lacks it.
    let mut file = (world.rank() == 0).then(|| File::open(path).ok()).flatten();
    let lowest = |file: &Option<File>| {
        let mut lowest = 0;
        world.all_reduce_into(&file.as_ref().map_or(i32::MAX, |_| world.rank()), &mut lowest, SystemOperation::min());
        Some(lowest).filter(|&rank| rank != i32::MAX)
    };
    let sender = lowest(&file).or_else(|| {
        file = File::open(path).ok();
        lowest(&file)
    });
    let sender = world.process_at_rank(sender.with_context(|| format!("no node can open {}", path.display()))?);
    let (file, mut block) = (file.filter(|_| sender.rank() == world.rank()), Vec::new());
    loop {
        if let Some(file) = &file {
            block.clear();
            if let Err(error) = file.take(BLOCK).read_to_end(&mut block) {
                // The others would wait for ever if this rank only returned.
                let _ = writeln!(io::stderr(), "cannot read {}: {error}", path.display());
                world.abort(1);
            }
        }
        let mut len = block.len() as u64;
        sender.broadcast_into(&mut len);
        if len == 0 {
            return Ok(());
        }
        block.resize(len as usize, 0);
        sender.broadcast_into(&mut block[..]);
        // A node that has given up still passes the blocks on.
        let _ = out.write_all(&block);
    }
}
