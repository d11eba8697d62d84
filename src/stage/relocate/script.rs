//! Finds the paths that a script names, and points them into the copy.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use memchr::memmem;

use super::syntax::Syntax;
use super::template::Template;
use crate::binary::shebang::Shebang;
use crate::model::environment::Environment;
use crate::stage::paths;

const BEFORE_WORD: &[u8] = b" \t\n=:(`,;[{|&";
const AFTER_WORD: &[u8] = b" \t\r\n:;\"'()$`<>|&,}]*?\\";
const AFTER_QUOTED_WORD: &[u8] = b"\n:\"'$`\\";

/// A word that may be a path.
pub struct Mention {
    /// The absolute path that it stands for.
    pub path: PathBuf,
    /// Whether it was written relative to the working directory.
    pub relative: bool,
    /// Whether it is a variable's value, or a setting's.
    pub assigned: bool,
}

/// A text, and what its words are relative to.
pub struct Script<'a> {
    pub text: &'a [u8],
    pub syntax: Syntax,
    pub cwd: &'a Path,
    pub env: &'a Environment,
}

impl Script<'_> {
    /// Every path that it may name.
    pub fn paths(&self) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        self.rewrite(OsStr::new(""), |word| {
            paths.push(word.path.clone());
            None
        });
        paths
    }

    /// The text with each path replaced by the copy's counterpart of what `moved` gives for it.
    ///
    /// A shell script that replaces `LD_LIBRARY_PATH` also gets `library_dirs` at its end, which
    /// stand for the directories that the loader searches unasked.
    pub fn rewrite(&self, library_dirs: &OsStr, mut moved: impl FnMut(&Mention) -> Option<PathBuf>) -> Template {
        let text = self.text;
        let (mut out, mut at) = self.rewrite_shebang(&mut moved);
        let (mut quote, mut in_library_path) = (None, false);
        let stays_in_cwd = memmem::find(text, b"cd ").is_none();
        while let Some(&byte) = text.get(at) {
            let before = text.split_at(at).0;
            let line_start = before.is_empty() || before.ends_with(b"\n");
            let shell = self.syntax == Syntax::Shell;
            let comment = byte == b'#' && quote.is_none() && before.last().is_none_or(u8::is_ascii_whitespace);
            if in_library_path && quote.is_none() && b" \t\n;".contains(&byte) {
                out.push(b":");
                out.append(Template::of(library_dirs).quoted(None));
                in_library_path = false;
            }
            let line = || text.split_at(at).1.split_inclusive(|byte| *byte == b'\n').next().unwrap_or_default();
            if comment || line_start && !self.counts(line()) {
                out.push(line());
                at += line().len();
                continue;
            }
            if shell && byte == b'L' && quote.is_none() && !library_dirs.is_empty() {
                let value = line().strip_prefix(b"LD_LIBRARY_PATH=").filter(|_| starts_word(before));
                in_library_path |= value.is_some_and(|value| {
                    memmem::find(value, b"LD_LIBRARY_PATH").is_none() && !value.iter().any(|byte| b"(`".contains(byte))
                });
            }
            if starts_word(before)
                && let Some((word, new)) = self.replacement(at, quote, stays_in_cwd, &mut moved)
            {
                let new = Template::moved(&new);
                out.append(if shell { new.quoted(quote) } else { new });
                at = word.end;
                continue;
            }
            let step = if byte == b'\\' && quote != Some(b'\'') { 2 } else { 1 };
            match (byte, quote) {
                (b'"' | b'\'', None) => quote = Some(byte),
                (b'\n', _) if !shell => quote = None,
                _ if quote == Some(byte) => quote = None,
                _ => {}
            }
            out.push(text.get(at..text.len().min(at + step)).unwrap_or_default());
            at += step;
        }
        out
    }

    fn counts(&self, line: &[u8]) -> bool {
        let holds = |words: &[&str]| words.iter().any(|word| memmem::find(line, word.as_bytes()).is_some());
        match self.syntax {
            Syntax::Shell | Syntax::Lines => true,
            Syntax::Python => holds(&["sys.path", "addsitedir", "MAPPING"]),
            Syntax::Other => false,
        }
    }

    /// The new `#!` line, and the length of the old.
    fn rewrite_shebang(&self, moved: &mut impl FnMut(&Mention) -> Option<PathBuf>) -> (Template, usize) {
        let Some(shebang) = Shebang::parse(self.text) else { return (Template::default(), 0) };
        let old = self.text.split(|byte| *byte == b'\n').next().unwrap_or_default();
        let new = moved(&Mention { path: self.cwd.join(&shebang.interpreter), relative: false, assigned: false });
        let mut line = Template::default();
        match new {
            Some(new) => line.append(Template::shebang(old, &new)),
            None => line.push(old),
        }
        (line, old.len())
    }

    /// The word at `start` and its new text. Within quotes a space may or may not end a path.
    fn replacement(
        &self,
        start: usize,
        quote: Option<u8>,
        stays_in_cwd: bool,
        moved: &mut impl FnMut(&Mention) -> Option<PathBuf>,
    ) -> Option<(Range<usize>, PathBuf)> {
        let (before, rest) = self.text.split_at_checked(start)?;
        let (base, skipped) = self.variable(rest).filter(|_| quote != Some(b'\'')).unwrap_or_default();
        let assigned = self.syntax != Syntax::Shell || matches!(unquoted(before).last(), Some(b'=' | b':' | b'-'));
        let spaces = (quote.is_some() || self.syntax == Syntax::Lines).then_some(AFTER_QUOTED_WORD);
        spaces.into_iter().chain([AFTER_WORD]).find_map(|ends| {
            let rest = rest.get(skipped..)?;
            let mut word = rest.split(|byte| ends.contains(byte)).next()?;
            // Of a name that a variable or a pattern completes, only the directory is known.
            if rest.get(word.len()).is_some_and(|next| b"$*?\\".contains(next)) {
                word = word.get(..memchr::memrchr(b'/', word)?)?;
            }
            while let [shorter @ .., b'/'] = word {
                word = shorter;
            }
            let written = PathBuf::from(OsStr::from_bytes(&[base.as_bytes(), word].concat()));
            let relative = written.is_relative();
            let names_code = word.contains(&b'/') || paths::has_extension(&written, &["py", "sh"]);
            if relative && !(self.syntax == Syntax::Shell && stays_in_cwd && names_code) {
                return None;
            }
            let new = moved(&Mention { path: self.cwd.join(written), relative, assigned })?;
            Some((start..start + skipped + word.len(), new))
        })
    }

    /// The value and length of a leading `~`, `$NAME` or `${NAME}` that the script inherits.
    fn variable(&self, word: &[u8]) -> Option<(&OsStr, usize)> {
        let head = word.get(..word.iter().take(64).position(|byte| *byte == b'/')?)?;
        let name = match head {
            b"~" => b"HOME",
            [b'$', b'{', name @ .., b'}'] | [b'$', name @ ..] => name,
            _ => return None,
        };
        let value = self.env.get_os(str::from_utf8(name).ok()?).filter(|value| Path::new(value).is_absolute())?;
        let inherited = name != b"PWD" && memmem::find(self.text, &[name, b"="].concat()).is_none();
        (self.syntax == Syntax::Shell && inherited).then_some((value, head.len()))
    }
}

fn unquoted(before: &[u8]) -> &[u8] {
    before.strip_suffix(b"\"").or(before.strip_suffix(b"'")).unwrap_or(before)
}

fn starts_word(before: &[u8]) -> bool {
    let before = unquoted(before);
    before.last().is_none_or(|byte| BEFORE_WORD.contains(byte)) || before.ends_with(b":-")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn rewrite(text: &str, syntax: Syntax, root: &str) -> String {
        let env = [("HOME", "/opt")].into_iter().collect();
        let script = Script { text: text.as_bytes(), syntax, cwd: "/opt/app".as_ref(), env: &env };
        let known = ["/opt/app", "/opt/app/lib", "/opt/app/real", "/opt/app/my lib"].map(Path::new);
        let moved = |word: &Mention| known.iter().find(|path| **path == word.path).map(PathBuf::from);
        String::from_utf8(script.rewrite("/sys".as_ref(), moved).fill(root.as_ref())).unwrap()
    }

    #[test]
    fn rewrites_the_paths_of_a_wrapper() {
        for (old, new) in [
            ("#!/opt/app/real -u\n", "#!/c/opt/app/real -u\n"),
            ("A=/opt/app/ B=/opt/application # /opt/app", "A=/c/opt/app/ B=/opt/application # /opt/app"),
            ("exec \"$HOME/app/real\" ~/app/lib ./real", "exec \"/c/opt/app/real\" /c/opt/app/lib /c/opt/app/real"),
            ("\"$X\"/opt/app ${Y:-/opt/app} /opt/app/$Z", "\"$X\"/opt/app ${Y:-/c/opt/app} /c/opt/app/$Z"),
            ("export LD_LIBRARY_PATH=\"/opt/app/my lib\"\n", "export LD_LIBRARY_PATH=\"/c/opt/app/my lib\":/sys\n"),
            ("LD_LIBRARY_PATH=/opt/app/lib:$LD_LIBRARY_PATH x", "LD_LIBRARY_PATH=/c/opt/app/lib:$LD_LIBRARY_PATH x"),
            ("cd x; ./real", "cd x; ./real"),
        ] {
            assert_eq!(rewrite(old, Syntax::Shell, "/c"), new);
        }
        assert_eq!(rewrite("/opt/app \"/opt/app\"", Syntax::Shell, "/a $b"), r#"'/a $b/opt/app' "/a \$b/opt/app""#);
    }

    #[test]
    fn leaves_a_python_programs_data_alone() {
        let new = rewrite("open('/opt/app')\nsys.path.append('/opt/app')\n", Syntax::Python, "/c");
        assert_eq!(new, "open('/opt/app')\nsys.path.append('/c/opt/app')\n");
    }

    proptest! {
        #![proptest_config(crate::model::seeded())]

        #[test]
        fn a_text_whose_paths_stay_is_unchanged(text in "[#!/a$~{}'\"\\\\ =:\n.é]{0,60}") {
            for syntax in [Syntax::Shell, Syntax::Python, Syntax::Lines, Syntax::Other] {
                prop_assert_eq!(&rewrite(&text, syntax, "/c"), &text);
            }
        }
    }
}
