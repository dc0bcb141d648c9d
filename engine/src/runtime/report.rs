//! What a job says of itself as it starts: warnings, and the report that `WEFT_DEBUG` asks for.
//!
//! A rank with nothing to say makes no call to the launcher.

use std::io::Write;

use rustix::thread::{CpuSet, sched_getaffinity};
use weft_fabrics::{Directory, Fault, Opened, Rank};
use weft_pmi::wire::{self, Message};

use super::launcher::Launcher;

pub struct Report<'a> {
    launcher: &'a Launcher,
    host: &'a str,
    debug: bool,
    unknown_names: Vec<String>,
}

impl<'a> Report<'a> {
    /// Publishes this rank's part, which the fences of opening the fabrics then spread.
    pub fn begin(launcher: &'a Launcher, host: &'a str) -> Result<Self, Fault> {
        let (debug, unknown_names) = (weft_settings::DEBUG.get() > 0, weft_settings::unknown_names());
        if debug {
            launcher.put(&place_key(launcher.rank), place(host).as_bytes())?;
        }
        if !unknown_names.is_empty() {
            launcher.put(&unknown_key(launcher.rank), unknown_names.join(" ").as_bytes())?;
        }
        Ok(Self { launcher, host, debug, unknown_names })
    }

    pub fn print(self, opened: &Opened) {
        let mut lines = self.warnings();
        if self.launcher.rank == 0 {
            if self.debug {
                lines.push(self.heading(opened));
            }
            let unused = opened.unused.iter().filter(|why| self.debug || matches!(why, Fault::Broken(_)));
            lines.extend(unused.map(Fault::to_string));
            if self.debug {
                lines.extend((0..self.launcher.size).map(|rank| self.describe(rank)));
            }
        }
        let text = String::from_iter(lines.iter().map(|line| format!("weft: {line}\n")));
        // A closed standard error is no reason to fail.
        _ = std::io::stderr().write_all(text.as_bytes());
    }

    /// Of ranks in a row that have the same unknown name, the first speaks.
    fn warnings(&self) -> Vec<String> {
        let before = self.launcher.rank.checked_sub(1).filter(|_| !self.unknown_names.is_empty());
        let theirs = before.and_then(|rank| self.read(&unknown_key(rank))).unwrap_or_default();
        let new = self.unknown_names.iter().filter(|name| theirs.split(' ').all(|other| other != *name));
        new.map(|name| weft_settings::warning(name)).collect()
    }

    fn heading(&self, opened: &Opened) -> String {
        let version = env!("CARGO_PKG_VERSION");
        let fabrics = Vec::from_iter(opened.network.names()).join(", ");
        let source = weft_settings::FABRICS.entry.given().map(|(variable, _)| format!(" (by {variable})"));
        let started = self.launcher.protocol().unwrap_or("no launcher");
        match (self.launcher.size, source.unwrap_or_default()) {
            (1, _) => format!("version {version}, {started}, 1 rank, fabrics: none needed"),
            (size, source) => {
                format!("version {version}, {started}, {size} ranks, fabrics: {fabrics}{source}")
            }
        }
    }

    fn describe(&self, rank: Rank) -> String {
        match if rank == 0 { Some(place(self.host)) } else { self.read(&place_key(rank)) } {
            Some(place) => format!("rank {rank} {place}"),
            None => format!("rank {rank} runs without WEFT_DEBUG"),
        }
    }

    fn read(&self, key: &str) -> Option<String> {
        String::from_utf8(self.launcher.get(key).ok()?).ok()
    }
}

impl super::Engine {
    /// Weft's launcher prints only the job's first warning on each topic.
    pub(crate) fn warn(&self, topic: &str, text: &str) {
        self.launcher.warn(topic, text);
    }

    pub(crate) fn has_own_launcher(&self) -> bool {
        self.launcher.ask(|client| Ok(client.weft().is_some())).unwrap_or(false)
    }

    /// Tells Weft's launcher what this rank waits for. One that has gone needs no telling.
    pub(crate) fn tell_launcher(&self, reply: &[u8]) {
        let request = Message::new(wire::WATCH).with_bytes("reply", reply);
        _ = self.launcher.ask(|client| client.weft().map_or(Ok(()), |launcher| launcher.tell(request)));
    }

    /// Whether the program has polled within the progress thread's last tick.
    pub(crate) fn is_polled(&self) -> bool {
        self.polled.load(std::sync::atomic::Ordering::Relaxed)
    }
}

fn place_key(rank: Rank) -> String {
    format!("weft-place-{rank}")
}

fn unknown_key(rank: Rank) -> String {
    format!("weft-unknown-{rank}")
}

fn place(host: &str) -> String {
    let allowed = sched_getaffinity(None).unwrap_or_default();
    let cpus = Vec::from_iter((0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)));
    let range = |run: &[usize]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    let cpus = Vec::from_iter(cpus.chunk_by(|low, high| low + 1 == *high).map(range)).join(",");
    format!("on {host}, pid {}, CPUs {cpus}", std::process::id())
}
