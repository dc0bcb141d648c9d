//! Asks one host's ranks what they wait for, and gathers their answers.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::{Duration, Instant};

use nix::unistd::Pid;
use weft_watch::{Ask, Picture, Query, Reply, Sum, encode, socket};

use super::server::Stage;
use crate::job::Share;
use crate::message::Up;

/// Ranks are taken to be silent when none has answered for this long, and at the latest after [`LONGEST`].
const SILENCE: Duration = Duration::from_secs(3);
pub const LONGEST: Duration = Duration::from_secs(8);

pub const NOT_RUNNING: &str = "not running";

pub struct Canvass<'a> {
    own: &'a Share,
    /// The name of each rank's socket.
    sockets: HashMap<u32, String>,
    ask: Ask,
    /// The ranks that have answered it, and what they said.
    answered: HashSet<u32>,
    sum: Sum,
    sitting: Option<Sitting>,
}

/// A request for pictures.
struct Sitting {
    /// A rank that has yet to answer has the picture that it gets if it never does.
    pictures: BTreeMap<u32, Picture>,
    awaited: HashSet<u32>,
    began: Instant,
    last_answer: Instant,
}

impl<'a> Canvass<'a> {
    pub fn new(own: &'a Share) -> Self {
        let (sockets, answered, sum) = Default::default();
        Self { own, sockets, ask: Ask::FIRST, answered, sum, sitting: None }
    }

    /// Returns the id of the process that was asked. The answer comes by PMI.
    fn put(&self, rank: u32, query: Query) -> Option<Pid> {
        let stream = socket::connect(self.sockets.get(&rank)?).ok()?;
        socket::send(&stream, &encode(&query)).ok()?;
        Some(Pid::from_raw(socket::peer(&stream).ok()?.pid()))
    }

    pub fn begin_wave(&mut self, ask: Ask) {
        self.ask = ask;
        self.answered.clear();
        self.own.ranks.iter().for_each(|&rank| _ = self.put(rank, Query::Wave(ask)));
    }

    /// Returns the host's answer to the wave, once it is whole.
    pub fn hear(&mut self, rank: u32, reply: Reply) -> Option<Up> {
        match reply {
            Reply::Listening(name) => {
                self.sockets.insert(rank, name);
                // A script may run one MPI program after another.
                if self.ask != Ask::FIRST && !self.answered.contains(&rank) {
                    self.put(rank, Query::Wave(self.ask));
                }
            }
            Reply::Still { wave, sum } if wave == self.ask.wave && self.answered.insert(rank) => {
                self.sum.add(sum);
                if self.answered.len() == self.own.ranks.len() {
                    return Some(Up::Still(std::mem::take(&mut self.sum)));
                }
            }
            Reply::Still { .. } => {}
            Reply::Status(picture) => {
                let sitting = self.sitting.as_mut()?;
                sitting.awaited.remove(&rank);
                sitting.pictures.insert(rank, picture);
                sitting.last_answer = Instant::now();
            }
        }
        None
    }

    /// `process_of` knows the ranks that run.
    pub fn ask_for_pictures(&mut self, process_of: impl Fn(u32) -> Option<(Pid, Stage)>) {
        let (mut pictures, mut awaited) = (BTreeMap::new(), HashSet::new());
        for &rank in &self.own.ranks {
            let host = &self.own.host;
            let Some((started, stage)) = process_of(rank) else {
                pictures.insert(rank, Picture::plain(rank, host.clone(), NOT_RUNNING));
                continue;
            };
            let asked = self.put(rank, Query::Status);
            let pid = asked.unwrap_or(started);
            let state = match (stoppage(pid), stage) {
                (Some(stoppage), _) => stoppage,
                (None, Stage::Started) => "has not called MPI_Init",
                (None, Stage::Finalized) => "past MPI_Finalize",
                (None, Stage::Initialized) if !self.sockets.contains_key(&rank) => {
                    "in MPI_Init, or on another MPI library"
                }
                (None, Stage::Initialized) => {
                    awaited.extend(asked.map(|_| rank));
                    "does not answer"
                }
            };
            pictures.insert(rank, Picture::plain(rank, format!("{host}, pid {pid}"), state));
        }
        let now = Instant::now();
        self.sitting = Some(Sitting { pictures, awaited, began: now, last_answer: now });
    }

    pub fn deadline(&self) -> Option<Instant> {
        let Sitting { awaited, began, last_answer, .. } = self.sitting.as_ref()?;
        Some(if awaited.is_empty() { *began } else { (*last_answer + SILENCE).min(*began + LONGEST) })
    }

    /// The pictures that were asked for, once no more will come.
    pub fn pictures(&mut self) -> Option<Up> {
        self.deadline().filter(|&deadline| deadline <= Instant::now())?;
        Some(Up::Pictures(self.sitting.take()?.pictures.into_values().collect()))
    }
}

fn stoppage(pid: Pid) -> Option<&'static str> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    match stat.rsplit_once(") ")?.1.chars().next()? {
        'T' => Some("stopped by a signal"),
        't' => Some("stopped by a debugger"),
        _ => None,
    }
}
