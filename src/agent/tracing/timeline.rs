//! Splits the life of a rank without MPI into phases, from the spans that its Python has logged.

use std::collections::BTreeMap;

use super::event::Event;
use crate::model::phase::{Phase, Timeline};
use crate::probes::trace::wire::{kind, span};

/// `None` for a program that uses MPI, or neither PyTorch nor a compiler. `exec_us` and `ended_us` are on the
/// monotonic clock, and the second is known only for a program that came to a good end.
pub fn of(events: &[&Event], exec_us: u64, ended_us: Option<u64>) -> Option<Timeline> {
    let first = |is_it: fn(&Event) -> bool| events.iter().find(|event| is_it(event));
    if first(|event| event.kind == kind::INIT).is_some() {
        return None;
    }
    // The thread that joins the others is the rank, and not a helper that it has started.
    let rank = first(|event| event.kind == kind::ENTER && event.value == span::RENDEZVOUS)
        .or_else(|| first(|event| event.kind == kind::PYTORCH))
        .or_else(|| first(|event| event.kind == kind::ENTER && event.value != span::IMPORT))?;
    let (mut us, mut open) = (BTreeMap::<Phase, u64>::new(), Vec::new());
    let (mut base, mut since, mut last) = (Phase::Loading, exec_us, Phase::Loading);
    for event in events.iter().filter(|event| event.image == rank.image) {
        match event.kind {
            kind::MAIN => base = Phase::Main,
            kind::ENTER if event.thread == rank.thread => open.push(event.value),
            kind::LEAVE if event.thread == rank.thread => {
                open.iter().rposition(|span| *span == event.value).map(|at| open.remove(at));
                base = if event.value == span::RENDEZVOUS { Phase::Workload } else { base };
            }
            _ => continue,
        }
        // What a compiler or the rendezvous imports is part of it.
        let innermost = open.iter().rfind(|span| **span != span::IMPORT).or(open.first());
        let now = innermost.map_or(base, |span| phase_of(*span));
        if now != last {
            *us.entry(last).or_default() += event.at_us().saturating_sub(since);
            (since, last) = (event.at_us(), now);
        }
    }
    if let Some(ended_us) = ended_us {
        *us.entry(last).or_default() += ended_us.saturating_sub(since);
    }
    Some(Timeline { us, last })
}

fn phase_of(span: u64) -> Phase {
    match span {
        span::GPU => Phase::Gpu,
        span::RENDEZVOUS => Phase::Rendezvous,
        span::FIRST_COLLECTIVE => Phase::FirstCollective,
        span::COMPILE => Phase::Compiling,
        _ => Phase::Imports,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_add_up_and_the_one_that_is_open_is_where_the_rank_is() {
        let events = [
            (1, kind::MAIN, 1),
            (2, kind::ENTER, span::IMPORT),
            (2, kind::PYTORCH, 0),
            (12, kind::LEAVE, span::IMPORT),
            (13, kind::ENTER, span::RENDEZVOUS),
            (14, kind::ENTER, span::IMPORT),
            (15, kind::LEAVE, span::IMPORT),
            (18, kind::LEAVE, span::RENDEZVOUS),
            (20, kind::ENTER, span::IMPORT),
            (23, kind::LEAVE, span::IMPORT),
            (24, kind::ENTER, span::GPU),
            (28, kind::LEAVE, span::GPU),
            (28, kind::ENTER, span::FIRST_COLLECTIVE),
        ];
        let events = events.map(|(us, kind, value)| Event { kind, at_ns: us * 1000, value, ..Event::default() });
        let timeline = of(&events.each_ref(), 0, None).unwrap();
        let expected = [(Phase::Loading, 1), (Phase::Main, 2), (Phase::Imports, 13), (Phase::Rendezvous, 5)];
        assert_eq!(timeline.us, expected.into_iter().chain([(Phase::Workload, 3), (Phase::Gpu, 4)]).collect());
        assert_eq!(timeline.last, Phase::FirstCollective);
        assert_eq!(of(&events.each_ref()[..2], 0, None), None);
    }
}
