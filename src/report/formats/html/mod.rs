//! A page as one HTML file that needs no network and runs no script.
//!
//! The submodules work out each chart's geometry, and the templates draw the charts. All text reaches the page through
//! the templates, which escape it.

mod bars;
mod heat;
mod labels;
mod outline;
mod scale;
mod scaling;
mod waterfall;

use anyhow::Result;
use minijinja::{Environment, Value, context};
use serde::Serialize;

use super::page::Page;
use crate::analysis::Verdict;
use crate::model::doctor_report::Status;
use crate::model::exit;
use crate::report::subject::Subject;
use crate::report::summary::Summary;

const TEMPLATES: [(&str, &str); 3] = [
    ("page.html", include_str!("page.html")),
    ("charts.html", include_str!("charts.html")),
    ("style.css", include_str!("style.css")),
];

#[derive(Serialize)]
struct Charts {
    rates: Vec<bars::Rate>,
    waterfalls: waterfall::Waterfalls,
    heat: Option<heat::Heat>,
    scaling: Option<scaling::Scaling>,
    libraries: Option<bars::Libraries>,
}

/// The first paragraph of `page`, then the subject's charts, then the rest of `page`.
pub fn of_one(subject: &Subject, page: &Page) -> Result<String> {
    let plan = &subject.source().plan;
    let subtitle = labels::clip(&format!("{} on {}", plan.started, plan.system.host));
    let own = match subject {
        Subject::Run(summary) => {
            let (badge, tone) = match summary.verdict {
                Verdict::Healthy if summary.slowdowns().next().is_some() => ("slow", Verdict::Inconclusive),
                Verdict::Healthy => ("no failure", Verdict::Healthy),
                Verdict::Finding => ("fails", Verdict::Finding),
                Verdict::Inconclusive => ("inconclusive", Verdict::Inconclusive),
                Verdict::Unmeasured => ("not measured", Verdict::Unmeasured),
            };
            context! { badge, tone, charts => charts(summary) }
        }
        Subject::Search(run, _) => context! { badge => "narrow", jobs => bars::jobs(run) },
        Subject::Watch(run) => {
            let has_failed = run.watched_exit.as_ref().is_some_and(|exit| exit.status != exit::Status::Code(0));
            let has_suspects = run.snapshots.iter().any(|snapshot| !snapshot.suspects.is_empty());
            context! { badge => subject.command(), tone => (has_failed || has_suspects).then_some("finding") }
        }
        Subject::Doctor(_, checkup) => {
            let tone = match checkup.checks.iter().map(|check| check.status).max() {
                Some(Status::Fail) => "finding",
                Some(Status::Warn) => "inconclusive",
                _ => "healthy",
            };
            context! { badge => "doctor", tone }
        }
    };
    fill(page, context! { subtitle, ..own })
}

pub fn of_several(page: &Page) -> Result<String> {
    fill(page, context! { badge => "comparison" })
}

fn charts(summary: &Summary) -> Option<Charts> {
    (!summary.source.trials.is_empty()).then(|| Charts {
        rates: bars::rates(summary),
        waterfalls: waterfall::by_location(summary),
        heat: heat::maps(summary.source, &summary.failures().filter_map(|it| it.node.as_deref()).collect::<Vec<_>>()),
        scaling: scaling::curves(summary),
        libraries: bars::libraries(summary),
    })
}

fn fill(page: &Page, more: Value) -> Result<String> {
    let mut templates = Environment::new();
    templates.set_trim_blocks(true);
    templates.set_lstrip_blocks(true);
    for (name, text) in TEMPLATES {
        templates.add_template(name, text)?;
    }
    let context = context! { outline => outline::of(page), version => env!("CARGO_PKG_VERSION"), ..more };
    Ok(templates.get_template("page.html")?.render(context)? + "\n")
}
