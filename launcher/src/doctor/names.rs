//! Lists of hosts, as short as they can be written.

use std::collections::BTreeMap;

/// Past this many letters, the rest of a list is only counted.
const LONGEST: usize = 70;

/// Folds names into ranges such as `node[01-04,07]`, which `-hosts` takes.
pub fn fold<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    // A stem, the width that its numbers are padded to, and the numbers.
    let mut stems: BTreeMap<(&str, usize), Vec<u64>> = BTreeMap::new();
    let names = Vec::from_iter(names);
    let split =
        |name: &'a str| name.split_at(name.trim_end_matches(|letter: char| letter.is_ascii_digit()).len());
    for (stem, digits) in names.iter().map(|name| split(name)).filter(|(_, digits)| digits.starts_with('0')) {
        stems.entry((stem, digits.len())).or_default();
    }
    for &name in &names {
        let (stem, digits) = split(name);
        let width = if stems.contains_key(&(stem, digits.len())) { digits.len() } else { 1 };
        match digits.parse() {
            Ok(number) => stems.entry((stem, width)).or_default().push(number),
            Err(_) => _ = stems.entry((name, 0)).or_default(),
        }
    }
    let (mut parts, mut length, mut shown) = (Vec::new(), 0, 0);
    for ((stem, width), mut numbers) in stems {
        numbers.sort_unstable();
        if length > LONGEST || numbers.is_empty() && width > 0 {
            continue;
        }
        let (mut ranges, before) = (Vec::new(), shown);
        for run in numbers.chunk_by(|low, high| low + 1 == *high) {
            let range = match run {
                [first, .., last] => format!("{first:0width$}-{last:0width$}"),
                _ => format!("{:0width$}", run[0]),
            };
            (length, shown) = (length + range.len() + 1, shown + run.len());
            ranges.push(range);
            if length > LONGEST {
                break;
            }
        }
        let ranges = ranges.join(",");
        parts.push(if shown - before > 1 { format!("{stem}[{ranges}]") } else { format!("{stem}{ranges}") });
        (length, shown) = (length + stem.len(), shown.max(before + 1));
    }
    match names.len() - shown {
        0 => parts.join(","),
        rest => format!("{} and {rest} more", parts.join(",")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folded_list_names_the_same_hosts() {
        for (list, folded) in [
            ("node1", "node1"),
            ("n0,n1,n9,n10,n11,login", "login,n[0-1,9-11]"),
            ("c08,c09,c10,c12,c100", "c100,c[08-10,12]"),
            ("10.0.0.1,10.0.0.2,a.b", "10.0.0.[1-2],a.b"),
        ] {
            assert_eq!(fold(list.split(',')), folded);
            let mut again = Vec::from_iter(
                crate::hosts::list::parse(folded).unwrap().into_iter().map(|entry| entry.name),
            );
            let mut names = Vec::from_iter(list.split(','));
            again.sort();
            names.sort();
            assert_eq!(again, names);
        }
    }

    #[test]
    fn a_long_list_is_cut_and_counted() {
        let names = Vec::from_iter((0..500).map(|number| format!("node{}", 2 * number)));
        let folded = fold(names.iter().map(String::as_str));
        assert!(folded.len() < 100 && folded.ends_with("50] and 474 more"), "{folded}");
    }
}
