//! Reads the loader's cache of library names.

use std::ffi::{CStr, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub const PATH: &str = "/etc/ld.so.cache";
const MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
const HEADER_LEN: usize = 48;
const ENTRY_LEN: usize = 24;

/// Library names and their files, in the loader's order of preference.
#[derive(Debug, Default)]
pub struct LdCache(Vec<(OsString, PathBuf)>);

impl LdCache {
    /// This machine's cache; an empty one if it has none.
    pub fn read() -> Self {
        std::fs::read(PATH).ok().and_then(|bytes| Self::parse(&bytes)).unwrap_or_default()
    }

    fn parse(bytes: &[u8]) -> Option<Self> {
        // Before glibc 2.32 a table in an older format comes first.
        let table = bytes.get(memchr::memmem::find(bytes, MAGIC)?..)?;
        let number = |bytes: &[u8], at: usize| Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?) as usize);
        let text = |at| Some(OsStr::from_bytes(CStr::from_bytes_until_nul(table.get(at..)?).ok()?.to_bytes()));
        let entries = table.get(HEADER_LEN..)?.chunks_exact(ENTRY_LEN).take(number(table, MAGIC.len())?);
        let entry = |entry| Some((text(number(entry, 4)?)?.into(), text(number(entry, 8)?)?.into()));
        Some(Self(entries.filter_map(entry).collect()))
    }

    /// The files for a name. Those built for particular processors are left out.
    pub fn files<'a>(&'a self, name: &'a OsStr) -> impl Iterator<Item = &'a Path> {
        let generic = |path: &&Path| !path.iter().any(|part| part == "glibc-hwcaps");
        self.0.iter().filter(move |(key, _)| key == name).map(|(_, path)| path.as_path()).filter(generic)
    }

    /// The file of each entry.
    pub(crate) fn all_files(&self) -> impl Iterator<Item = &Path> {
        self.0.iter().map(|(_, path)| path.as_path())
    }

    /// The directory of each entry.
    pub fn dirs(&self) -> impl Iterator<Item = &Path> {
        self.all_files().filter_map(Path::parent)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn finds_the_c_library() {
        assert!(LdCache::read().files("libc.so.6".as_ref()).any(Path::exists));
    }

    proptest! {
        #![proptest_config(crate::model::seeded())]

        #[test]
        fn noise_gives_no_more_entries_than_fit(noise in prop::collection::vec(prop_oneof![Just(0u8), any::<u8>()], 0..200)) {
            let cache = LdCache::parse(&[MAGIC, &noise].concat()).unwrap_or_default();
            prop_assert!(cache.0.len() <= noise.len() / ENTRY_LEN);
        }
    }
}
