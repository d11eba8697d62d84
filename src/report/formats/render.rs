//! Any stored runs, in any format.

use anyhow::Result;

use super::page::Page;
use super::{csv, html, junit, markdown};
use crate::journal::run::Run;
use crate::report::compare::Comparison;
use crate::report::sections::{brief, ticket};
use crate::report::subject::Subject;

/// A report's format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// For a terminal
    Text,
    /// What the command that stored the run prints as JSON
    Json,
    /// One page with charts, which needs no network
    Html,
    /// To paste in a ticket
    #[value(alias = "md")]
    Markdown,
    /// One row a trial, or a check
    Csv,
    /// One test case for each set-up or check
    #[value(alias = "xml")]
    Junit,
}

/// One run's full report, or the comparison of several. `width` is a terminal's.
pub fn render(runs: &[&Run], format: Format, width: Option<usize>) -> Result<String> {
    render_with(true, runs, format, width)
}

/// As [`render`]. Without `details`, a run's text fits a screen and its Markdown is a ticket.
pub(crate) fn render_with(details: bool, runs: &[&Run], format: Format, width: Option<usize>) -> Result<String> {
    if format == Format::Csv {
        return csv::render(runs);
    }
    let subjects: Vec<_> = runs.iter().map(|run| Subject::of(run)).collect();
    let mut page = if format == Format::Html { Page::unabridged() } else { Page::new(width) };
    match (&subjects[..], format) {
        ([one], Format::Json) => return Ok(one.json()? + "\n"),
        (several, Format::Json) => return Ok(serde_json::to_string_pretty(&Comparison::of(several))? + "\n"),
        (all, Format::Junit) => return junit::render(all),
        ([Subject::Run(summary)], Format::Text) if !details => brief::write(&mut page, summary),
        ([Subject::Run(summary)], Format::Markdown) if !details => ticket::write(&mut page, summary),
        ([one], _) => one.write(&mut page),
        (several, _) => Comparison::of(several).write(&mut page),
    }
    match (&subjects[..], format) {
        ([one], Format::Html) => html::of_one(one, &page),
        (_, Format::Html) => html::of_several(&page),
        (_, Format::Markdown) => Ok(markdown::render(&page)),
        _ => Ok(page.finish()),
    }
}
