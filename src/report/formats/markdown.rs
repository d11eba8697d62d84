//! A page as Markdown, to paste in a ticket. Nothing in a log, path or label becomes markup.

use super::page::{Block, Column, Page, Style};

/// CommonMark, with GitHub's tables. The first sentence, which is the verdict, is bold.
pub fn render(page: &Page) -> String {
    let mut markdown = String::new();
    let (mut in_list, mut end_of_section) = (false, "");
    for block in page.blocks() {
        let is_item = matches!(block, Block::Prose { depth: 1.., .. });
        if !(markdown.is_empty() || markdown.ends_with("\n\n") || is_item && in_list) {
            markdown.push('\n');
        }
        if matches!(block, Block::Heading { .. }) {
            markdown += std::mem::take(&mut end_of_section);
        }
        markdown += &match block {
            Block::Heading { text, style: Style::Collapsed } => {
                end_of_section = "</details>\n\n";
                format!("<details><summary>{}</summary>\n", escape(text))
            }
            Block::Heading { text, style: Style::Folded } => format!("#### {}\n", escape(text)),
            Block::Heading { text, .. } => format!("### {}\n", escape(text)),
            Block::Prose { depth: 0, text } if markdown.is_empty() => format!("**{}**\n", escape(text)),
            Block::Prose { depth: 0, text } => lines(text, "") + "\n",
            Block::Prose { depth: 2.., text } if in_list => format!("  - {}\n", lines(text, "    ")),
            Block::Prose { text, .. } => format!("- {}\n", lines(text, "  ")),
            Block::Verbatim { text, .. } => fenced(text),
            Block::Gap => String::new(),
            Block::Table { keys, columns } => table(&keys.iter().chain(columns).collect::<Vec<_>>()),
            Block::Rows { columns } => table(&columns.iter().collect::<Vec<_>>()),
        };
        in_list = is_item;
    }
    format!("{}\n\n{end_of_section}", markdown.trim_end()).trim_end().to_owned() + "\n"
}

fn lines(text: &str, indent: &str) -> String {
    text.lines().map(escape).filter(|line| !line.is_empty()).collect::<Vec<_>>().join(&format!("  \n{indent}"))
}

/// Escapes one line. Many ticket systems show raw Markdown, so only possible markup is escaped.
fn escape(text: &str) -> String {
    let text = text.trim();
    let mut escaped = String::new();
    for (at, c) in text.char_indices() {
        let (before, after) = (&text[..at], &text[at + c.len_utf8()..]);
        let is_markup = match c {
            '\\' | '`' | '*' | '[' | ']' | '<' | '>' | '&' | '|' | '~' | '#' | '$' | '@' => true,
            '_' => !(before.ends_with(char::is_alphanumeric) && after.starts_with(char::is_alphanumeric)),
            '-' | '+' | '=' => before.is_empty(),
            ':' => after.starts_with("//") || before.is_empty(),
            '.' if before.ends_with("www") => true,
            '.' | ')' => {
                before.len() < 10
                    && before.bytes().all(|byte| byte.is_ascii_digit())
                    && !after.starts_with(char::is_alphanumeric)
            }
            _ => false,
        };
        escaped.extend(is_markup.then_some('\\').into_iter().chain([c]));
    }
    escaped.replace('\n', " ")
}

/// `text` in a fence longer than any run of backticks inside.
fn fenced(text: &str) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}text\n{text}\n{fence}\n")
}

/// Padded, so that the columns line up in raw Markdown too.
fn table(columns: &[&Column]) -> String {
    let rows = columns.first().map_or(0, |column| column.entries.len());
    let mut lines = vec![String::from("|"); rows + 2];
    for column in columns {
        let entry = |row| if column.entry(row) == "-" { "-".to_owned() } else { escape(column.entry(row)) };
        let mut cells: Vec<String> = [escape(&column.heading)].into_iter().chain((0..rows).map(entry)).collect();
        let width = cells.iter().map(|cell| cell.chars().count()).max().unwrap_or(0).clamp(3, 60);
        cells.insert(1, "-".repeat(width - 1) + if column.figures { ":" } else { "-" });
        for (line, cell) in lines.iter_mut().zip(cells) {
            *line += &if column.figures { format!(" {cell:>width$} |") } else { format!(" {cell:<width$} |") };
        }
    }
    lines.join("\n") + "\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_is_escaped_and_plain_text_is_left_readable() {
        assert_eq!(escape("MPI_Init took 1.5 s (cold): a-b"), "MPI_Init took 1.5 s (cold): a-b");
        assert_eq!(escape("1. <b>_x_</b> [a](http://b) a|b"), r"1\. \<b\>\_x\_\</b\> \[a\](http\://b) a\|b");
    }

    #[test]
    fn a_quoted_fence_does_not_end_the_quotation() {
        assert_eq!(fenced("````\n# x"), "`````text\n````\n# x\n`````\n");
    }
}
