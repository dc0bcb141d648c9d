//! Lists of hosts, in every way that launchers and batch systems write them.

use std::net::Ipv6Addr;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use crate::options::MAX_RANKS;
use crate::text;

#[derive(Debug, Clone, PartialEq)]
pub struct Entry {
    pub name: String,
    pub slots: Option<u32>,
}

pub type List = Vec<Entry>;

pub fn read(path: &Path) -> Result<List> {
    let mut list = List::new();
    for (number, line) in text::lines(path)? {
        let content = line.split('#').next().unwrap_or_default();
        // On a line, only a comma leads to another host: `node1 four` is a mistake, not two hosts.
        add(&mut list, content, false).with_context(|| text::place(path, number))?;
    }
    ensure!(!list.is_empty(), "{} names no host", path.display());
    Ok(list)
}

/// Reads hosts that commas or spaces divide.
pub fn parse(text: &str) -> Result<List> {
    let mut list = List::new();
    add(&mut list, text, true)?;
    ensure!(!list.is_empty(), "{text:?} names no host");
    Ok(list)
}

/// One host, or one pattern of hosts, with what is said of it.
#[derive(Default)]
struct Item<'a> {
    pattern: &'a str,
    user: Option<&'a str>,
    slots: Option<u32>,
    most_slots: Option<u32>,
}

fn add(list: &mut List, text: &str, spaces_divide: bool) -> Result<()> {
    let mut items: Vec<Item> = Vec::new();
    let (tokens, mut divided) = (tokens(text), true);
    let mut rest = &tokens[..];
    while let [token, after @ ..] = rest {
        rest = after;
        let is_number = token.bytes().all(|byte| byte.is_ascii_digit());
        match (*token, after, items.last_mut()) {
            ("," | ";", ..) => {
                divided = true;
                continue;
            }
            (key, ["=", value, after @ ..], Some(item)) => {
                item.set(key, value)?;
                rest = after;
            }
            (":", [_, "=", ..], Some(_)) => {}
            (":", [count, after @ ..], Some(item)) => {
                item.count(count)?;
                rest = after;
            }
            (count, _, Some(item)) if is_number => {
                item.count(count)?;
                // Grid Engine adds a queue and a binding.
                if !spaces_divide
                    && after.first().is_some_and(|queue| {
                        queue.contains(".q@") || queue.ends_with(&format!("@{}", item.pattern))
                    })
                {
                    break;
                }
            }
            (pattern, ..) if (divided || spaces_divide) && !is_number && !matches!(after, ["=", ..]) => {
                items.push(Item { pattern, ..Item::default() })
            }
            _ => bail!("cannot make sense of {token:?}. Write HOST, HOST:COUNT or HOST slots=COUNT"),
        }
        divided = false;
    }
    for item in items {
        for name in expand(item.pattern, MAX_RANKS as usize - list.len())? {
            let name = item.user.map_or(name.clone(), |user| format!("{user}@{name}"));
            check(&name)?;
            list.push(Entry { name, slots: item.slots.or(item.most_slots) });
        }
    }
    Ok(())
}

impl<'a> Item<'a> {
    fn count(&mut self, text: &str) -> Result<()> {
        let slots = slots(text, 1)?;
        ensure!(self.slots.replace(slots).is_none(), "{} has two counts", self.pattern);
        Ok(())
    }

    fn set(&mut self, key: &str, value: &'a str) -> Result<()> {
        match &*key.to_ascii_lowercase() {
            // Open MPI's way to keep ranks off a host.
            "slots" if value == "0" => self.slots = Some(0),
            "slots" | "slot" | "cpu" | "cpus" | "count" | "np" | "ncpus" => self.count(value)?,
            "max_slots" | "max-slots" => self.most_slots = Some(slots(value, 0)?),
            "user" | "username" => self.user = Some(value),
            "ifhn" | "binding" => {}
            _ => bail!("{key}= is not known. Write HOST slots=COUNT"),
        }
        Ok(())
    }
}

fn slots(text: &str, least: u32) -> Result<u32> {
    let count = text.parse().ok().filter(|count| (least..=MAX_RANKS).contains(count));
    count.with_context(|| format!("{text:?} is not a count of ranks from 1 to {MAX_RANKS}"))
}

/// Splits at spaces, and around punctuation that is neither in brackets nor part of an IPv6 address.
fn tokens(text: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        let run = rest.split(|letter: char| letter.is_whitespace() || ",;".contains(letter)).next();
        let mut in_brackets = false;
        let ends = |letter: char| {
            in_brackets = letter == '[' || in_brackets && letter != ']';
            !in_brackets && (letter.is_whitespace() || ",;:=".contains(letter))
        };
        let address = run.filter(|run| is_ipv6(run)).map(str::len);
        let (token, after) = rest.split_at(address.or_else(|| rest.find(ends)).unwrap_or(rest.len()).max(1));
        tokens.push(token);
        rest = after.trim_start();
    }
    tokens
}

fn is_ipv6(name: &str) -> bool {
    name.split('%').next().is_some_and(|address| address.parse::<Ipv6Addr>().is_ok())
}

/// A name must not be taken for an option by the remote shell.
fn check(name: &str) -> Result<()> {
    let plain = |part: &str| {
        part.starts_with(|letter: char| letter.is_ascii_alphanumeric() || letter == '_')
            && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
    };
    let sound = name.len() < 300 && name.splitn(2, '@').all(|part| plain(part) || is_ipv6(part));
    ensure!(sound, "{:?} is not a host's name", name.chars().take(80).collect::<String>());
    Ok(())
}

/// Spells out Slurm's ranges, such as `rack[1-2]n[01-08,12]`.
fn expand(pattern: &str, most: usize) -> Result<Vec<String>> {
    let too_many = || format!("there are more than {MAX_RANKS} hosts");
    if let Some(address) =
        pattern.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).filter(|rest| is_ipv6(rest))
    {
        return expand(address, most);
    }
    let (mut names, mut rest) = (vec![String::new()], pattern);
    while let Some((before, after)) = rest.split_once('[') {
        let ranges;
        (ranges, rest) = after.split_once(']').with_context(|| format!("{pattern:?} lacks a ']'"))?;
        let mut numbers = Vec::new();
        for range in ranges.split(',').map(str::trim) {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let ends =
                first.parse::<u32>().ok().zip(last.parse::<u32>().ok()).filter(|(low, high)| low <= high);
            let (low, high) = ends.with_context(|| format!("{range:?} is not a range of numbers"))?;
            ensure!((numbers.len() + (high - low) as usize + 1) * names.len() <= most, too_many());
            check(&format!("{}{before}{first}", names[0]))?;
            numbers.extend((low..=high).map(|number| format!("{number:0width$}", width = first.len())));
        }
        names = names
            .iter()
            .flat_map(|name| numbers.iter().map(move |number| format!("{name}{before}{number}")))
            .collect();
    }
    ensure!(most > 0, too_many());
    check(&format!("{}{rest}", names[0]))?;
    Ok(names.into_iter().map(|name| name + rest).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(text: &str) -> String {
        let entry = |Entry { name, slots }| slots.map_or(name.clone(), |slots| format!("{name}*{slots}"));
        parse(text).unwrap().into_iter().map(entry).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn every_notation_is_read() {
        for (text, meaning) in [
            ("a:2,b", "a*2 b"),
            ("a 2 b 3", "a*2 b*3"),
            ("a : 2 ; b slots = 3 max_slots=9", "a*2 b*3"),
            ("a:2:ifhn=10.0.0.1 b max-slots=4 user=ada", "a*2 ada@b*4"),
            ("n[08-10,3].x:2,r[1-2]n[1-2]", "n08.x*2 n09.x*2 n10.x*2 n3.x*2 r1n1 r1n2 r2n1 r2n2"),
            ("10.0.0.1:4,fd00::1,[fd00::2]:3", "10.0.0.1*4 fd00::1 fd00::2*3"),
        ] {
            assert_eq!(shown(text), meaning);
        }
    }

    #[test]
    fn mistakes_are_named() {
        for (text, complaint) in [
            ("a:x", "\"x\" is not a count"),
            ("a:0", "\"0\" is not a count"),
            ("a:-1", "\"-1\" is not a count"),
            ("a:2 3", "two counts"),
            ("a:", "\":\" is not a host"),
            ("a slts=2", "slts= is not known"),
            ("4", "cannot make sense"),
            ("-oProxyCommand", "not a host's name"),
            ("a$(b)", "not a host's name"),
            ("n[1-", "lacks a ']'"),
            ("n[3-1]", "not a range"),
            ("n[0-4000000000]", "more than"),
            ("n[0-9999]m[0-9999]", "more than"),
            (" , ", "names no host"),
        ] {
            let error = parse(text).unwrap_err().to_string();
            assert!(error.contains(complaint), "{text:?} gave {error:?}");
        }
    }

    #[test]
    fn no_text_causes_a_panic() {
        let mut random = fastrand::Rng::with_seed(1);
        let pieces = ["a", "1", "[", "]", "-", ",", ":", "=", " ", "slots", "é", "\u{a0}", "::", "@", "%"];
        for _ in 0..20_000 {
            let text: String = (0..random.usize(..9)).map(|_| random.choice(pieces).unwrap()).collect();
            assert!(parse(&text).iter().flatten().all(|entry| !entry.name.starts_with('-')), "{text}");
        }
    }
}
