//! A text that names a copy's root, before that root is known.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::binary::shebang::Shebang;
use crate::model::text::{OsText, quoted};
use crate::stage::paths;

/// Takes the root's place in a path, an argument or a variable, none of which can hold a NUL.
pub const ANY_ROOT: &str = "\0";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Template(Vec<Piece>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Piece {
    Text(OsText),
    Root,
    /// A word of a shell script, within the quote that is open there.
    Quoted(Template, Option<u8>),
    /// A `#!` line, and the original of its new interpreter. The line stays if the kernel could not read the new one.
    Shebang(OsText, OsText),
}

impl Template {
    /// From a text that has [`ANY_ROOT`] for the root.
    pub fn of(text: impl AsRef<OsStr>) -> Self {
        let mut template = Self::default();
        for (index, part) in text.as_ref().as_bytes().split(|&byte| byte == 0).enumerate() {
            template.0.extend((index > 0).then_some(Piece::Root));
            template.push(part);
        }
        template
    }

    /// The counterpart of `original` in the copy.
    pub fn moved(original: &Path) -> Self {
        Self::of(paths::under(ANY_ROOT.as_ref(), original))
    }

    pub fn shebang(line: &[u8], interpreter: &Path) -> Self {
        Self(vec![Piece::Shebang(OsText::new(OsStr::from_bytes(line)), OsText::new(interpreter))])
    }

    pub fn quoted(self, quote: Option<u8>) -> Self {
        Self(vec![Piece::Quoted(self, quote)])
    }

    pub fn push(&mut self, text: &[u8]) {
        let text = OsStr::from_bytes(text);
        match self.0.last_mut() {
            Some(Piece::Text(last)) => last.0.push(text),
            _ => self.0.push(Piece::Text(OsText::new(text))),
        }
    }

    pub fn append(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    pub fn names_root(&self) -> bool {
        !self.0.iter().all(|piece| matches!(piece, Piece::Text(_)))
    }

    pub fn fill(&self, root: &Path) -> Vec<u8> {
        let fill = |piece: &Piece| match piece {
            Piece::Text(text) => text.as_bytes().to_vec(),
            Piece::Root => root.as_os_str().as_bytes().to_vec(),
            Piece::Quoted(word, quote) => quoted(&word.fill(root), *quote),
            Piece::Shebang(line, interpreter) => Shebang::parse(line.as_bytes())
                .and_then(|shebang| shebang.with(&paths::under(root, interpreter.path())))
                .unwrap_or_else(|| line.as_bytes().to_vec()),
        };
        self.0.iter().flat_map(fill).collect()
    }
}
