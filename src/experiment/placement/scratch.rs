//! The directory for files that nodes read, and that do not outlive the run.

use std::fs;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use nix::unistd::{AccessFlags, access};

use super::copies::{remove_here, timeout_for, warn_of_leftover};
use crate::experiment::context::Context;
use crate::experiment::plan::design::Design;
use crate::host::{deadline, mounts};
use crate::model::factor::IN_PLACE;
use crate::stage;
use crate::stage::relocate::mpi_library;
use crate::stage::storm;

/// Made when it is first needed.
pub(crate) struct Scratch {
    path: PathBuf,
    exists: bool,
}

impl Scratch {
    pub fn new(cx: &Context) -> Self {
        Self { path: cx.store.dir.join(format!("launchprobe-{}", cx.design.site.run_id)), exists: false }
    }

    /// Where the directory is, or will be.
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn parent(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    pub fn make(&mut self, cx: &Context) -> Result<PathBuf> {
        if !self.exists {
            let owner = cx.owner();
            deadline::in_dir(&self.path, cx.timeout(), move |dir| stage::claim(dir, &owner))?;
            self.exists = true;
        }
        Ok(self.path.clone())
    }

    /// If the run's directory is on the driver's own disk, takes the first of the usual places that is
    /// shared instead. Says whether the nodes are now known to see the scratch directory.
    pub fn move_to_shared(&mut self, cx: &Context) -> bool {
        let site = &cx.design.site;
        let usual = ["SCRATCH", "HOME"].into_iter().filter_map(|name| site.env.get_os(name)).map(PathBuf::from);
        let locations = cx.design.locations.iter().filter(|at| !at.local && !at.existing).map(|at| at.dir.clone());
        let mut places = [self.parent().to_owned(), site.cwd.clone()].into_iter().chain(usual).chain(locations);
        let shared = places.find(|dir| deadline::in_dir(dir, cx.timeout(), is_shared_and_usable).unwrap_or(false));
        shared.map(|dir| self.path = dir.join(self.path.file_name().unwrap_or_default())).is_some()
    }

    /// Copies launchprobe, and a built-in program beside it, to the scratch directory, and has the design use those.
    pub fn ship_binaries(&mut self, cx: &mut Context) -> Result<()> {
        let (scratch, exe) = (self.make(cx)?, cx.design.site.exe.clone());
        let ship = |file: &Path| {
            let (file, copy) = (file.to_owned(), scratch.join(file.file_name().unwrap_or_default()));
            deadline::in_dir(&scratch, timeout_for(None), move |scratch| {
                if !copy.exists() {
                    let copied = fs::copy(&file, &copy).and_then(|_| fs::File::open(&copy)?.sync_all());
                    copied.with_context(|| format!("cannot copy {} to {}", file.display(), scratch.display()))?;
                }
                Ok(copy)
            })
        };
        cx.design.site.exe = ship(&exe)?;
        // The agent reads stacks through it.
        ship(&std::env::current_exe()?)?;
        let built_in = cx.design.settings.program.is_built_in();
        for probe in cx.design.stacks.iter_mut().filter_map(|stack| stack.argv.first_mut()) {
            if built_in && Path::new(probe).parent() == exe.parent() {
                *probe = ship(Path::new(probe))?.into();
            }
        }
        Ok(())
    }

    /// Writes each copy of the built-in program that names an MPI's library, and has the design use those.
    pub fn copy_built_in_programs(&mut self, cx: &mut Context) -> Result<()> {
        for index in 0..cx.design.stacks.len() {
            let stack = cx.stack(index)?;
            let (true, Some(mpi), [program]) = (stack.needs_copy, &stack.mpi, &stack.argv[..]) else { continue };
            let (program, library) = (PathBuf::from(program), mpi.library.clone());
            let dir = self.make(cx)?.join(format!("mpi-{index}"));
            let copy = deadline::in_dir(&dir, timeout_for(None), move |dir| {
                let path = dir.join(program.file_name().unwrap_or_default());
                let create = || fs::File::options().write(true).create(true).truncate(true).mode(0o777).open(&path);
                let created = fs::create_dir_all(dir).and_then(|()| create());
                let mut file = created.with_context(|| format!("cannot write {}", path.display()))?;
                mpi_library::write_copy(&program, &library, &mut file)?;
                file.sync_all()?;
                Ok(path)
            })?;
            let Design { site, stacks, .. } = &mut cx.design;
            stacks[index].size_tls(site, [copy.clone()].into());
            stacks[index].argv = vec![copy.into()];
        }
        Ok(())
    }

    /// Writes the built-in program's storm, if it has one.
    pub fn generate_storm(&mut self, cx: &mut Context) -> Result<()> {
        let (Some(storm), Some(dir)) = (cx.design.storm, cx.design.storm_dir(&self.path)) else { return Ok(()) };
        cx.user.doing("generating the library storm");
        self.make(cx)?;
        deadline::in_dir(&dir, timeout_for(None), move |dir| storm::generate(&storm, dir).map(drop))
            .context("cannot generate the library storm in the run's directory")?;
        // The report's table has room for one filesystem a cell.
        let program = cx.store.run.locations.get(IN_PLACE).and_then(|location| location.filesystem.clone());
        match program.zip(mounts::identify(&dir).ok()).filter(|(program, storm)| program.kind != storm.kind) {
            Some((program, storm)) => cx.store.warn(format!(
                "In place, the built-in program lies on {}, and its storm on {}, in the run's directory.",
                program.kind, storm.kind
            )),
            None => Ok(()),
        }
    }

    pub fn remove(&mut self, cx: &mut Context) -> Result<()> {
        let removed = if std::mem::take(&mut self.exists) { remove_here(&self.path, cx.timeout()) } else { Ok(()) };
        removed.or_else(|error| warn_of_leftover(cx, &self.path, &error))
    }
}

fn is_shared_and_usable(dir: &Path) -> Result<bool> {
    access(dir, AccessFlags::W_OK | AccessFlags::X_OK)?;
    let found = mounts::identify(dir)?;
    Ok(dir.is_absolute() && !found.node_local && !found.options.contains(&"noexec".into()))
}
