//! Lists of hosts and ranks, in the folded form that Slurm, Flux and pdsh share: `nid[001-004,009]`.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use anyhow::{Context, Result, bail, ensure};

/// Far more than any machine has. Keeps a slip such as `n[1-99999999999]` from filling memory.
const MOST_HOSTS: usize = 1 << 20;

/// Keeps the order and the repeats of `list`.
pub fn expand(list: &str) -> Result<Vec<String>> {
    let mut hosts = Vec::new();
    let mut inside = false;
    let separates = |c: char| {
        inside = c == '[' || inside && c != ']';
        !inside && (c == ',' || c.is_whitespace())
    };
    for pattern in list.split(separates).filter(|pattern| !pattern.is_empty()) {
        let more = expand_pattern(pattern, MOST_HOSTS.saturating_sub(hosts.len()))
            .with_context(|| format!("cannot read the host list {pattern:?}; write it as in nid[001-004,009]"))?;
        hosts.extend(more);
    }
    Ok(hosts)
}

fn expand_pattern(pattern: &str, room: usize) -> Result<Vec<String>> {
    let mut hosts = vec![String::new()];
    let mut rest = pattern;
    while let Some((before, after)) = rest.split_once('[') {
        let Some((inside, after)) = after.split_once(']') else { bail!("a [ is not closed") };
        ensure!(!before.contains(']'), "a ] is not opened");
        let numbers = numbers(inside, room / hosts.len().max(1))?;
        hosts = hosts.iter().flat_map(|host| numbers.iter().map(move |n| format!("{host}{before}{n}"))).collect();
        rest = after;
    }
    ensure!(!rest.contains(']'), "a ] is not opened");
    hosts.iter_mut().for_each(|host| host.push_str(rest));
    Ok(hosts)
}

fn numbers(ranges: &str, room: usize) -> Result<Vec<String>> {
    let mut numbers = Vec::new();
    for range in ranges.split(',') {
        let (low, high) = range.split_once('-').unwrap_or((range, range));
        let (Some(first), Some(last)) = (number(low), number(high)) else { bail!("{range:?} is not a range") };
        ensure!(first <= last, "{range} runs backwards");
        ensure!(last - first < room.saturating_sub(numbers.len()) as u64, "it names more than {MOST_HOSTS} hosts");
        numbers.extend((first..=last).map(|n| format!("{n:0width$}", width = low.len())));
    }
    Ok(numbers)
}

fn number(digits: &str) -> Option<u64> {
    digits.parse().ok().filter(|_| digits.len() < 20 && digits.bytes().all(|byte| byte.is_ascii_digit()))
}

/// `hosts`, sorted and without repeats, folded on the last number before any domain.
pub fn fold(hosts: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut groups: BTreeMap<(String, Option<String>), BTreeSet<_>> = BTreeMap::new();
    for host in hosts {
        let host = host.as_ref();
        match split(host) {
            Some((prefix, width, n, suffix)) => {
                groups.entry((prefix.to_owned(), Some(suffix.to_owned()))).or_default().insert((width, n));
            }
            None => drop(groups.entry((host.to_owned(), None)).or_default()),
        }
    }
    let folded = groups.into_iter().map(|((prefix, suffix), numbers)| match (suffix, numbers.len()) {
        (None, _) => prefix,
        (Some(suffix), 1) => format!("{prefix}{}{suffix}", runs(numbers)),
        (Some(suffix), _) => format!("{prefix}[{}]{suffix}", runs(numbers)),
    });
    folded.collect::<Vec<_>>().join(",")
}

fn split(host: &str) -> Option<(&str, usize, u64, &str)> {
    let name = host.split('.').next()?;
    let end = name.rfind(|c: char| c.is_ascii_digit())? + 1;
    let prefix = name[..end].trim_end_matches(|c: char| c.is_ascii_digit());
    Some((prefix, end - prefix.len(), number(&host[prefix.len()..end])?, &host[end..]))
}

/// `numbers`, sorted and without repeats, as in `0-3,7`.
pub fn ranges(numbers: impl IntoIterator<Item = u32>) -> String {
    runs(numbers.into_iter().map(|n| (digits(n.into()), n.into())).collect())
}

fn digits(n: u64) -> usize {
    n.checked_ilog10().map_or(1, |log| log as usize + 1)
}

/// Each item is `(width, number)`, the width counting leading zeros.
fn runs(numbers: BTreeSet<(usize, u64)>) -> String {
    let mut text = String::new();
    let mut numbers = numbers.into_iter().peekable();
    while let Some((width, first)) = numbers.next() {
        let mut last = first;
        while numbers.next_if_eq(&(width.max(digits(last + 1)), last + 1)).is_some() {
            last += 1;
        }
        let _ = write!(text, "{}{first:0width$}", if text.is_empty() { "" } else { "," });
        if last > first {
            let _ = write!(text, "-{last:0width$}");
        }
    }
    text
}

/// A scheduler may know a node with its domain, and the node itself without.
pub(crate) fn short_name(host: &str) -> &str {
    host.split('.').next().unwrap_or(host)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn expands_what_schedulers_write() {
        assert_eq!(expand("nid[0099-0100,0007],login").unwrap(), ["nid0099", "nid0100", "nid0007", "login"]);
        assert_eq!(expand("r[1-2]n[9-10]-ib").unwrap(), ["r1n9-ib", "r1n10-ib", "r2n9-ib", "r2n10-ib"]);
        assert_eq!(expand(" a b\n").unwrap(), ["a", "b"]);
    }

    #[test]
    fn refuses_broken_and_enormous_lists() {
        for list in ["n[1-", "n1]", "n[]", "n[3-1]", "n[+1]", "n[[1]]", "n[1-99999999999]", "a[1-2000]b[1-2000]"] {
            assert!(expand(list).is_err(), "{list}");
        }
    }

    #[test]
    fn folds_hosts_and_ranks() {
        assert_eq!(fold(["n10", "n9", "n9", "head", "nid002", "nid001", "nid004"]), "head,n[9-10],nid[001-002,004]");
        assert_eq!(fold(["c1.hsn0.org", "c2.hsn0.org", "x1"]), "c[1-2].hsn0.org,x1");
        assert_eq!(ranges([7, 0, 1, 2, 3, 3, 9, 10]), "0-3,7,9-10");
        assert_eq!(ranges([]), "");
    }

    proptest! {
        #![proptest_config(crate::model::seeded())]

        #[test]
        fn folding_loses_nothing(hosts in prop::collection::btree_set("[né][019]{0,3}(-ib|\\.a1)?", 0..30)) {
            let mut back = expand(&fold(&hosts)).unwrap();
            back.sort();
            prop_assert_eq!(back, Vec::from_iter(hosts));
        }

        #[test]
        fn no_text_panics(text in "[\\[\\],né0-9 .-]{0,12}") {
            let _ = (expand(&text), fold([&text]));
        }
    }
}
