//! Merges what many ranks write into one stream of whole lines.
//!
//! An unfinished line is held back for a moment, then shown, since it may be a prompt. While it is open,
//! other ranks' lines wait for its end; if that does not come, a newline is put in. Nothing else is ever
//! added, so the output of a single rank passes exactly, whatever its bytes.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::io::{self, Write};
use std::time::{Duration, Instant};

/// How long an unfinished line is held back.
const PROMPT_DELAY: Duration = Duration::from_millis(50);
/// How long others wait for the end of an open line.
const PATIENCE: Duration = Duration::from_secs(2);
/// A write this long that stops in mid-line is a full buffer being flushed, and seldom a prompt.
const FULL_BUFFER: usize = 4096;
const MOST_HELD_BY_A_RANK: usize = 1 << 20;
const MOST_WAITING: usize = 32 << 20;

/// Stands for the launcher itself.
const OWN: u32 = u32::MAX;

/// Makes the start of a rank's line.
pub type Label = std::rc::Rc<dyn Fn(u32) -> Vec<u8>>;

pub struct Lines<W> {
    out: W,
    label: Option<Label>,
    held: HashMap<u32, Held>,
    /// When to show each held line.
    due: BTreeSet<(Instant, u32)>,
    /// Who wrote the unfinished line with which the stream ends.
    open: Option<Open>,
    waiting: VecDeque<Waiting>,
    waiting_bytes: usize,
}

#[derive(Default)]
struct Held {
    bytes: Vec<u8>,
    due: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq)]
enum Open {
    By(u32),
    /// Its rank will write no more.
    Abandoned,
}

/// Whole lines, or the last words of a rank.
struct Waiting {
    rank: u32,
    bytes: Vec<u8>,
    since: Instant,
}

impl<W: Write> Lines<W> {
    pub fn new(out: W, label: Option<Label>) -> Self {
        let (held, due, waiting) = Default::default();
        Self { out, label, held, due, open: None, waiting, waiting_bytes: 0 }
    }

    /// Takes what a rank wrote. No bytes means that it will write no more.
    pub fn add(&mut self, rank: u32, bytes: &[u8], now: Instant) -> io::Result<()> {
        let Held { bytes: mut text, due } = self.release(rank);
        if bytes.is_empty() {
            return self.close(rank, text, now);
        }
        let whole = bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
        let (lines, rest) = bytes.split_at(whole);
        let continues = self.open == Some(Open::By(rank));
        if lines.is_empty() && continues {
            return self.write(rank, rest);
        }
        let due = due.filter(|_| lines.is_empty());
        if !lines.is_empty() {
            text.extend(lines);
            self.submit(rank, std::mem::take(&mut text), now)?;
        }
        text.extend(rest);
        if text.len() > MOST_HELD_BY_A_RANK {
            self.stop_waiting()?;
            self.write(rank, &text)?;
        } else if !text.is_empty() {
            // Only rank 0 has input to prompt for.
            let due = match bytes.len() {
                ..FULL_BUFFER => due.or(Some(now + PROMPT_DELAY)),
                _ => (rank == 0).then_some(now + PATIENCE),
            };
            self.due.extend(due.map(|due| (due, rank)));
            self.held.insert(rank, Held { bytes: text, due });
        }
        Ok(())
    }

    /// Takes whole lines of the launcher's.
    pub fn add_own(&mut self, text: &[u8], now: Instant) -> io::Result<()> {
        self.submit(OWN, text.into(), now)
    }

    /// When to call `advance`.
    pub fn deadline(&self) -> Option<Instant> {
        match (self.waiting.front(), self.due.first(), self.open) {
            (Some(first), ..) => Some(first.since + PATIENCE),
            // An unfinished line is worth cutting another only for the rank that can be prompting.
            (None, _, Some(Open::By(_))) => self.held.get(&0)?.due.map(|due| due + PATIENCE),
            (None, first, _) => first.map(|&(due, _)| due),
        }
    }

    /// Writes what has waited long enough.
    pub fn advance(&mut self, now: Instant) -> io::Result<()> {
        while self.deadline().is_some_and(|deadline| deadline <= now) {
            let rank = match (self.due.first(), self.open) {
                (Some(_), Some(Open::By(_))) if self.waiting.is_empty() => 0,
                (Some(&(_, rank)), _) if self.waiting.is_empty() => rank,
                _ => {
                    self.stop_waiting()?;
                    continue;
                }
            };
            let text = self.release(rank).bytes;
            self.write(rank, &text)?;
        }
        Ok(())
    }

    /// Writes all that is left.
    pub fn finish(&mut self) -> io::Result<()> {
        self.stop_waiting()?;
        for rank in self.held.keys().copied().collect::<BTreeSet<_>>() {
            let text = self.release(rank).bytes;
            self.write(rank, &text)?;
        }
        self.open = self.open.and(Some(Open::Abandoned));
        Ok(())
    }

    fn release(&mut self, rank: u32) -> Held {
        let held = self.held.remove(&rank).unwrap_or_default();
        if let Some(due) = held.due {
            self.due.remove(&(due, rank));
        }
        held
    }

    fn close(&mut self, rank: u32, last_words: Vec<u8>, now: Instant) -> io::Result<()> {
        if self.open == Some(Open::By(rank)) {
            self.open = Some(Open::Abandoned);
            return self.stop_waiting();
        }
        self.submit(rank, last_words, now)
    }

    /// Writes whole lines or a rank's last words, as soon as no other rank's line is open.
    fn submit(&mut self, rank: u32, bytes: Vec<u8>, since: Instant) -> io::Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        self.waiting_bytes += bytes.len() + size_of::<Waiting>();
        match self.open {
            Some(Open::By(writer)) if writer == rank => {
                self.waiting.push_front(Waiting { rank, bytes, since })
            }
            open => {
                self.waiting.push_back(Waiting { rank, bytes, since });
                if matches!(open, Some(Open::By(_))) && self.waiting_bytes <= MOST_WAITING {
                    return Ok(());
                }
            }
        }
        self.stop_waiting()
    }

    fn stop_waiting(&mut self) -> io::Result<()> {
        self.waiting_bytes = 0;
        while let Some(Waiting { rank, bytes, .. }) = self.waiting.pop_front() {
            self.write(rank, &bytes)?;
            self.open = self.open.and(Some(Open::Abandoned));
        }
        Ok(())
    }

    fn write(&mut self, rank: u32, bytes: &[u8]) -> io::Result<()> {
        let mut continues = self.open == Some(Open::By(rank));
        if self.open.is_some() && !continues {
            self.out.write_all(b"\n")?;
        }
        self.open = (!bytes.ends_with(b"\n")).then_some(Open::By(rank));
        let Some(label) = self.label.as_ref().filter(|_| rank != OWN) else {
            return self.out.write_all(bytes);
        };
        let (label, mut labelled) = (label(rank), Vec::new());
        for line in bytes.split_inclusive(|&byte| byte == b'\n') {
            if !std::mem::take(&mut continues) {
                labelled.extend(&label);
            }
            labelled.extend(line);
        }
        self.out.write_all(&labelled)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Plays writes of (milliseconds, rank, text), and returns what has been shown a minute later.
    fn shown(label: bool, writes: &[(u64, u32, &str)]) -> String {
        let label = label.then(|| std::rc::Rc::new(|rank| format!("[{rank}] ").into_bytes()) as Label);
        let (start, mut lines) = (Instant::now(), Lines::new(Vec::new(), label));
        for &(time, rank, text) in writes {
            let now = start + Duration::from_millis(time);
            lines.advance(now).unwrap();
            lines.add(rank, text.as_bytes(), now).unwrap();
        }
        lines.advance(start + Duration::from_secs(60)).unwrap();
        String::from_utf8(lines.out).unwrap()
    }

    #[test]
    fn others_wait_for_an_open_line_but_not_for_ever() {
        assert_eq!(shown(true, &[(0, 0, "a"), (100, 1, "b\n"), (900, 0, "c\nd")]), "[0] ac\n[1] b\n[0] d");
        assert_eq!(shown(true, &[(0, 0, "a"), (100, 1, "b\n"), (9000, 0, "c\n")]), "[0] a\n[1] b\n[0] c\n");
    }

    #[test]
    fn a_prompt_shows_even_behind_another_open_line() {
        assert_eq!(shown(false, &[(0, 1, "working"), (100, 0, "name? ")]), "working\nname? ");
    }

    #[test]
    fn last_words_without_a_newline_stay_apart() {
        assert_eq!(shown(false, &[(0, 0, "a"), (0, 1, "b"), (1, 0, ""), (2, 1, "")]), "a\nb");
    }

    #[test]
    fn a_line_cut_by_a_full_buffer_waits_for_its_end() {
        let block = "x".repeat(FULL_BUFFER);
        let writes = [(0, 1, &*block), (5000, 2, "b\n"), (50_000, 1, "y\n")];
        assert_eq!(shown(false, &writes), format!("b\n{block}y\n"));
    }

    #[test]
    fn lines_cut_at_random_come_out_whole_and_in_order() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let text =
                |rank| (0..20).map(|line| format!("{rank} {}\n", "x".repeat(line))).collect::<String>();
            let texts = [0, 1, 2].map(text);
            let (mut left, mut writes, mut time) = (texts.each_ref().map(String::as_str), Vec::new(), 0);
            while left.iter().any(|text| !text.is_empty()) {
                time += random.u64(..80);
                for (rank, rest) in left.iter_mut().enumerate().filter(|(_, rest)| !rest.is_empty()) {
                    let piece;
                    (piece, *rest) = rest.split_at(random.usize(1..30).min(rest.len()));
                    writes.push((time, rank as u32, piece));
                }
            }
            let merged = shown(true, &writes);
            for (rank, text) in texts.iter().enumerate() {
                let label = format!("[{rank}] ");
                let own: String =
                    merged.split_inclusive('\n').filter_map(|line| line.strip_prefix(&label)).collect();
                assert_eq!(&own, text, "seed {seed}");
            }
        }
    }
}
