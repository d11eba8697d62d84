//! Marks the directories that this tool makes, and deletes only those.

use std::fs::{self, DirBuilder, File};
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::liveness::State;
use crate::backup::{SavedDir, is_disposable};
use crate::host::parallel;
use crate::model::owner::Owner;
use crate::model::text::OsText;

const MARK: &str = ".launchprobe-owner";
pub(super) const KEPT: &str = ".launchprobe-kept";

#[derive(Serialize, Deserialize)]
struct Mark {
    /// The directory's own name, so that a mark that was copied elsewhere marks nothing.
    name: OsText,
    owner: Owner,
}

/// A directory that this tool made.
#[derive(Debug)]
pub struct Marked {
    /// Where it is.
    pub dir: PathBuf,
    /// Who made it.
    pub owner: Owner,
}

impl Marked {
    /// Reads the mark of a directory, which must be this user's, and no link.
    pub fn read(dir: &Path) -> Option<Self> {
        dir.symlink_metadata().ok().filter(|meta| meta.is_dir() && meta.uid() == nix::unistd::geteuid().as_raw())?;
        let file = File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(dir.join(MARK));
        let mark: Mark = serde_json::from_reader(std::io::BufReader::new(file.ok()?.take(1 << 16))).ok()?;
        (dir.file_name() == Some(&mark.name)).then(|| Self { dir: dir.to_owned(), owner: mark.owner })
    }

    /// Whether it is still wanted.
    pub fn state(&self) -> State {
        match self.owner.state() {
            State::Ended | State::Unknown if self.dir.join(KEPT).exists() => State::Kept,
            state => state,
        }
    }
}

/// The marked directories in `dir`, or `dir` itself if it is one.
pub fn marked_in(dir: &Path) -> Result<Vec<Marked>> {
    let failed = || format!("cannot list {}", dir.display());
    let real = dir.canonicalize().with_context(failed)?;
    if let Some(marked) = Marked::read(&real) {
        return Ok(vec![marked]);
    }
    let entries = fs::read_dir(real).with_context(failed)?;
    let is_dir = |entry: &fs::DirEntry| entry.file_type().is_ok_and(|kind| kind.is_dir());
    let mut found: Vec<_> = entries.flatten().filter(is_dir).filter_map(|entry| Marked::read(&entry.path())).collect();
    found.sort_by(|a, b| a.dir.cmp(&b.dir));
    Ok(found)
}

/// Whether a directory is a copy, which must not be copied in its turn.
pub fn is_copy(dir: &Path) -> bool {
    dir.join(MARK).exists()
}

/// Makes a directory that must not exist, closed to others, and marks it as `owner`'s.
pub fn claim(dir: &Path, owner: &Owner) -> Result<()> {
    let failed = || format!("cannot write to {}", dir.parent().unwrap_or(dir).display());
    DirBuilder::new().mode(0o700).create(dir).with_context(failed)?;
    let mark = Mark { name: OsText::new(dir.file_name().unwrap_or_default()), owner: owner.clone() };
    let write = || {
        let mut file = File::create_new(dir.join(MARK))?;
        file.write_all(&serde_json::to_vec(&mark)?)?;
        file.sync_all()
    };
    write().inspect_err(|_| drop(fs::remove_dir_all(dir))).with_context(failed)
}

/// Whether the run that made a directory of old content is still going on.
pub(crate) fn state_of_saved(dir: &SavedDir) -> State {
    let owner = dir.mark().ok().and_then(|mark| serde_json::from_slice::<Owner>(&mark).ok());
    owner.map_or(State::Unknown, |owner| owner.state())
}

/// A file that a program has made or changed in a kept copy, and whose content may exist nowhere else.
pub(crate) fn program_output_in(dir: &Path) -> Option<PathBuf> {
    let modified = |path: &Path| path.metadata().and_then(|meta| meta.modified()).ok();
    let kept = modified(&dir.join(KEPT))?;
    let files = WalkDir::new(dir).min_depth(2).into_iter().flatten().filter(|entry| entry.file_type().is_file());
    let is_output = |path: &Path| {
        let original = Path::new("/").join(path.strip_prefix(dir).unwrap_or(path));
        modified(path) > Some(kept) && !is_disposable(&original) && modified(path) != modified(&original)
    };
    files.map(walkdir::DirEntry::into_path).find(|path| is_output(path))
}

/// Tells `clean` to leave a marked directory.
pub fn keep(dir: &Path) -> Result<()> {
    // The time of an earlier mark tells a program's output from the copy's own files.
    let mark = File::options().append(true).create(true).open(dir.join(KEPT));
    mark.map(drop).with_context(|| format!("cannot mark {} as kept", dir.display()))
}

/// Deletes a marked directory, following no link. One that is already gone is no error.
pub fn remove(dir: &Path) -> Result<()> {
    if dir.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
        return Ok(());
    }
    if Marked::read(dir).is_none() {
        bail!("{} is not a directory that launchprobe made for this user, so it was left alone", dir.display());
    }
    // The mark goes last, so that `clean` can finish what an interrupt leaves.
    let delete = || {
        let entries: Vec<_> = fs::read_dir(dir)?.flatten().filter(|entry| entry.file_name() != MARK).collect();
        parallel::try_map(&entries, |entry| match entry.file_type()?.is_dir() {
            true => fs::remove_dir_all(entry.path()),
            false => fs::remove_file(entry.path()),
        })?;
        fs::remove_dir_all(dir)
    };
    let retry = |_| {
        open_up(dir);
        delete()
    };
    delete().or_else(retry).with_context(|| format!("cannot delete {}", dir.display()))
}

/// Makes every directory writable. A program may have left some that are not.
fn open_up(dir: &Path) {
    let _ = fs::set_permissions(dir, fs::Permissions::from_mode(0o700));
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let dirs: Vec<_> =
        entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path()).collect();
    dirs.iter().for_each(|dir| open_up(dir));
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn deletes_only_what_is_marked_and_follows_no_link() {
        let top = tempfile::tempdir().unwrap();
        let [ours, theirs, link] = ["ours", "theirs", "link"].map(|name| top.path().join(name));
        fs::create_dir(&theirs).unwrap();
        claim(&ours, &Owner::this_run("run")).unwrap();
        assert!(claim(&ours, &Owner::this_run("other")).is_err());
        fs::copy(ours.join(MARK), theirs.join(MARK)).unwrap();
        symlink(&theirs, ours.join("install")).unwrap();
        symlink(&ours, &link).unwrap();
        assert!(remove(&theirs).is_err() && remove(&link).is_err());
        remove(&ours).unwrap();
        assert!(!ours.exists() && theirs.join(MARK).exists());
        remove(&ours).unwrap();
    }
}
