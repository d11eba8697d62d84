//! Lets a later job use a copy again, and a project's members use one another's.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use walkdir::WalkDir;

use super::mark::{KEPT, Marked};
use crate::backup::is_code;
use crate::protocol::node_task::CopyState;
use crate::stage::paths;

/// Lists all that a copy held when it was made, since sites delete the unused files of `/tmp` one by one.
const NAMES: &str = ".launchprobe-names";

pub(crate) fn note_names(root: &Path) -> Result<()> {
    let mut names = Vec::new();
    for entry in WalkDir::new(root).min_depth(1) {
        names.extend(entry?.path().strip_prefix(root)?.as_os_str().as_bytes().iter().chain(&[0]));
    }
    fs::write(root.join(NAMES), names).with_context(|| format!("cannot write in {}", root.display()))
}

pub(crate) fn state(root: &Path) -> CopyState {
    match root.symlink_metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => CopyState::Absent,
        _ if Marked::read(root).is_some() && is_whole(root).unwrap_or(false) => CopyState::Whole,
        _ => CopyState::Taken,
    }
}

fn is_whole(root: &Path) -> io::Result<bool> {
    let kept = root.join(KEPT).metadata()?.modified()?;
    for name in fs::read(root.join(NAMES))?.split(|&byte| byte == 0) {
        let path = root.join(OsStr::from_bytes(name));
        let meta = path.symlink_metadata()?;
        let is_program = meta.is_file() && (is_code(&path) || paths::is_library(&path));
        if is_program && !paths::has_extension(&path, &["pyc"]) && meta.modified()? > kept {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Lets the group read, and run, whatever the owner can. The root is opened last.
pub(crate) fn open_to_group(root: &Path) -> Result<()> {
    let open = |entry: walkdir::DirEntry| {
        let mode = entry.metadata()?.permissions().mode();
        let wanted = mode & !0o020 | (mode & 0o500) >> 3;
        let is_done = entry.path_is_symlink() || wanted == mode;
        if is_done { Ok(()) } else { fs::set_permissions(entry.path(), Permissions::from_mode(wanted)) }
    };
    let mut entries = WalkDir::new(root).contents_first(true).into_iter();
    entries.try_for_each(|entry| open(entry?)).with_context(|| format!("cannot open {} to your group", root.display()))
}
