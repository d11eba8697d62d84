//! Discovers once, and writes a pack.

use std::fs::{File, Permissions};
use std::io::BufReader;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use serde::Serialize;
use tempfile::NamedTempFile;

use super::kept::LeftBehind;
use super::steps::{Discovered, after_discovery, entry_warning, group_warning, list, warn};
use crate::config::settings::Settings;
use crate::experiment::halt::Halt;
use crate::experiment::placement::copies::timeout_for;
use crate::experiment::placement::discovery::kept_request;
use crate::experiment::plan::design::Design;
use crate::experiment::plan::site::Site;
use crate::experiment::user::User;
use crate::host::deadline;
use crate::model::text::{OsText, counted};
use crate::stage::pack::{self, Effort, Index};
use crate::stage::relocate::bytecode;
use crate::stage::{KeptRequest, Request};

/// A pack that was written.
#[derive(Debug, Serialize)]
pub(crate) struct Packed {
    pub pack: OsText,
    /// The files that it holds, not counting links, and their size.
    pub files: u64,
    pub bytes: u64,
    pub pack_bytes: u64,
    /// The time to list, compile, compress and flush. Discovery is not part of it.
    pub seconds: f64,
    /// Discovery's launch, if there was one and it passed.
    pub start_seconds: Option<f64>,
    pub left_behind: Option<LeftBehind>,
    pub warnings: Vec<String>,
}

/// Packs the program of `settings` into `file`, which must be new or a pack. After an error `file` is as it was.
pub(crate) fn make_pack(group: bool, settings: Settings, file: &Path, user: &dyn User) -> Result<Packed> {
    ensure!(!settings.program.is_built_in(), "--pack needs your program, as in 'stage --pack FILE -- python app.py'");
    let site = Site::here(None)?;
    let file = site.cwd.join(file);
    let dir = file.parent().unwrap_or(&site.cwd).to_owned();
    deadline::in_dir(&file, Design::timeout_under(&settings), check_can_write)
        .with_context(|| format!("cannot write the pack {}", file.display()))?;
    let kept = KeptRequest { pack: Some(file.clone()), ..kept_request(&site, &settings, &[]) };
    // The experiment is over first, or it would take a pack that is replaced for a file that the program has changed.
    let made = after_discovery(&site, settings, &dir, user, Ok).and_then(|(discovered, later)| {
        let Discovered { request, mut warnings, seconds } = discovered;
        warnings.extend(later);
        let (started, uses) = (Instant::now(), request.uses.clone());
        let manifest = list(Request { kept: Some(kept), has_before: false, ..request }, &site, &mut warnings, user)?;
        warn(group.then(|| group_warning(&manifest.closed_to_group())).flatten(), &mut warnings, user);
        warn(group.then(|| entry_warning(&dir)).flatten(), &mut warnings, user);
        let bytecode = bytecode::compile(&manifest, || Halt::check(&site).is_err()).unwrap_or_else(|error| {
            warn(Some(format!("The pack has only the bytecode that was there: {error:#}.")), &mut warnings, user);
            Default::default()
        });
        let left_behind = seconds.map(|_| LeftBehind::of(manifest.not_held(&uses), site.began));
        let size = ByteSize(manifest.bytes()).display().si();
        user.doing(&format!("compressing {} ({size})", counted(manifest.files().len(), "file")));
        let (timeout, target) = (timeout_for(Some(&manifest)), file.clone());
        let write = move |stop: &AtomicBool| {
            let mut new = beside(&target)?;
            let size =
                pack::write(&manifest, Effort::Lasting { bytecode, start_seconds: seconds }, &mut new, stop)?.size;
            new.as_file().set_permissions(Permissions::from_mode(if group { 0o640 } else { 0o600 }))?;
            new.as_file().sync_all()?;
            Ok((size, new.persist(&target)?.metadata()?.len()))
        };
        let (size, pack_bytes) = deadline::stoppable(&file, timeout, || Halt::check(&site).is_err(), write)
            .with_context(|| format!("cannot write the pack {}", file.display()))?;
        let (pack, files, bytes, took) = (OsText::new(&file), size.files, size.bytes, started.elapsed().as_secs_f64());
        Ok(Packed { pack, files, bytes, pack_bytes, seconds: took, start_seconds: seconds, left_behind, warnings })
    });
    if made.is_err() {
        Halt::check(&site)?;
    }
    made
}

/// Before a launch is spent.
fn check_can_write(file: &Path) -> Result<()> {
    if file.symlink_metadata().is_ok() {
        let is_pack = file.is_file() && Index::is_pack(&mut BufReader::new(File::open(file)?));
        ensure!(is_pack, "something that is no pack has that name. Choose another name");
    }
    beside(file).map(drop)
}

/// A job that starts meanwhile finds the old pack or the new one, and never half of one.
fn beside(file: &Path) -> Result<NamedTempFile> {
    let dir = file.parent().unwrap_or(file);
    NamedTempFile::with_prefix_in(".launchprobe-pack-", dir).map_err(|error| anyhow::anyhow!("{}", error.kind()))
}
