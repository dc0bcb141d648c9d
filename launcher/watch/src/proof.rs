//! The proof that a job is stuck.
//!
//! A wave asks every rank for its state, and each answers only once it is still: asleep in a call that it has
//! just found unable to return, with nothing pending that could end by itself. A wave begins after the last
//! has ended. If two in a row bring the same states, there was an instant between them when all ranks were
//! still. If as much had then been received as sent, nothing was on its way to wake one.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant};

use borsh::{BorshDeserialize, BorshSerialize};

use crate::{Detail, Picture, fold};

/// The time between waves. It doubles while they agree and settle nothing.
const PAUSE: Duration = Duration::from_secs(1);
const MOST_DOUBLINGS: u32 = 3;
/// A job that may yet go on is reported after this many waves have agreed with the one before.
const REPEATS_IN_DOUBT: u32 = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct Ask {
    pub wave: u32,
    pub with_pictures: bool,
    /// The checker is to let go of the sends that it holds, on which the job was stuck: surely, or else in doubt.
    pub lets_go: Option<bool>,
}

impl Ask {
    /// Ranks answer this one unasked, so a job in which none waits long sends nothing.
    pub const FIRST: Self = Self { wave: 0, with_pictures: false, lets_go: None };
}

/// Why a job is left running although it looks stuck.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, BorshSerialize, BorshDeserialize)]
pub enum Doubt {
    Setting,
    Debugger,
    Threads,
}

/// The answers of some ranks to one wave.
#[derive(Debug, Clone, Default, BorshSerialize, BorshDeserialize)]
pub struct Sum {
    pub ranks: u32,
    /// The wrapping sum of a hash of each rank's state.
    fingerprint: u64,
    /// What they have sent less what they have received, wrapping.
    excess: u64,
    doubt: Option<Doubt>,
    /// Whether any waits for a send that the checker holds.
    pub is_held: bool,
    pub pictures: Vec<Picture>,
}

impl Sum {
    /// `state` must differ whenever the rank has done anything but send and receive.
    pub fn of_rank(state: impl Hash, [sent, received]: [u64; 2], doubt: Option<Doubt>) -> Self {
        let mut hasher = DefaultHasher::new();
        (state, sent, received, doubt).hash(&mut hasher);
        let excess = sent.wrapping_sub(received);
        Self { ranks: 1, fingerprint: hasher.finish(), excess, doubt, ..Self::default() }
    }

    pub fn add(&mut self, mut other: Self) {
        self.ranks += other.ranks;
        self.fingerprint = self.fingerprint.wrapping_add(other.fingerprint);
        self.excess = self.excess.wrapping_add(other.excess);
        self.doubt = self.doubt.max(other.doubt);
        self.is_held |= other.is_held;
        self.pictures.append(&mut other.pictures);
    }
}

pub struct Finding {
    /// Whole lines.
    pub text: String,
    /// Whether to end the job.
    pub is_final: bool,
}

/// Starts the waves and compares them. A job has one.
pub struct Judge {
    size: u32,
    ask: Ask,
    /// When `ask` is to go out, if it has not.
    due: Option<Instant>,
    sum: Sum,
    last: Option<u64>,
    /// How many waves in a row have agreed with the one before.
    repeats: u32,
    has_warned: bool,
}

impl Judge {
    pub fn new(size: u32) -> Self {
        let sum = Sum::default();
        Self { size, ask: Ask::FIRST, due: None, sum, last: None, repeats: 0, has_warned: false }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.due
    }

    /// The next question for all ranks, once it is time.
    pub fn due(&mut self, now: Instant) -> Option<Ask> {
        self.due.take_if(|due| *due <= now).map(|_| self.ask)
    }

    /// Takes answers to the current wave, of which each rank gives one.
    pub fn hear(&mut self, part: Sum, now: Instant) -> Option<Finding> {
        self.sum.add(part);
        if self.sum.ranks < self.size {
            return None;
        }
        let sum = std::mem::take(&mut self.sum);
        let agrees = self.last.replace(sum.fingerprint) == Some(sum.fingerprint);
        self.repeats = if agrees { self.repeats.saturating_add(1) } else { 0 };
        let is_ripe = sum.doubt.is_none() || self.repeats >= REPEATS_IN_DOUBT && !self.has_warned;
        let (is_still, is_sure) = (agrees && sum.excess == 0, sum.doubt != Some(Doubt::Threads));
        let lets_go =
            (is_still && sum.is_held && (is_sure || self.repeats >= REPEATS_IN_DOUBT)).then_some(is_sure);
        let is_found = is_still && is_ripe && !sum.is_held;
        let finding = (is_found && self.ask.with_pictures).then(|| self.find(sum));
        self.ask = Ask {
            wave: self.ask.wave.wrapping_add(1),
            with_pictures: is_found && finding.is_none(),
            lets_go,
        };
        let pause = PAUSE * (1 << self.repeats.min(MOST_DOUBLINGS));
        self.due = Some(if self.ask.with_pictures || lets_go.is_some() { now } else { now + pause });
        finding
    }

    fn find(&mut self, Sum { doubt, pictures, .. }: Sum) -> Finding {
        self.has_warned = true;
        let who = if self.size == 1 {
            "its one rank waits".into()
        } else {
            format!("all {} ranks wait", self.size)
        };
        let facts = format!("{who} in MPI, and nothing is on its way");
        let heading = match doubt {
            None => format!("the job is stuck: {facts}."),
            Some(Doubt::Setting) => {
                format!("the job is stuck: {facts}. WEFT_END_HANGS=off leaves it running.")
            }
            Some(Doubt::Debugger) => {
                format!("the job is stuck: {facts}. It is left running for the debugger that is attached.")
            }
            Some(Doubt::Threads) => format!(
                "the job may be stuck: {facts}. It is left running, since other threads may still call MPI."
            ),
        };
        Finding { text: format!("{heading}\n{}", fold(pictures, Detail::Waits)), is_final: doubt.is_none() }
    }
}
