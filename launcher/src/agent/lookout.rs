//! The root's view of what the ranks wait for: it proves that the job is stuck, and shows the job to `weft status`
//! and when the time limit has passed.

use std::collections::{BTreeMap, HashSet};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::{Duration, Instant};

use weft_watch::socket::{self, Listener};
use weft_watch::{Detail, Finding, Judge, Picture, Query, fold};

use super::canvass;
use crate::job::Job;
use crate::message::{Down, Up, Weight};
use crate::report::{self, Cause};

/// How long the hosts have to send their pictures.
pub const PATIENCE: Duration = canvass::LONGEST.saturating_add(Duration::from_secs(2));

pub struct Lookout<'a> {
    job: &'a Job,
    began: Instant,
    judge: Judge,
    /// Absent where abstract sockets are forbidden.
    listener: Option<UnixListener>,
    survey: Option<Survey>,
    gone: HashSet<u32>,
    /// What the root is to deal with as if a host had said it, and to obey.
    pub messages: Vec<Up>,
    pub orders: Vec<Down>,
}

/// A request for every rank's picture, and those who wait for it.
struct Survey {
    pictures: BTreeMap<u32, Picture>,
    deadline: Instant,
    callers: Vec<UnixStream>,
    has_timed_out: bool,
}

impl<'a> Lookout<'a> {
    pub fn new(job: &'a Job) -> Self {
        let listener = socket::listen(&Listener::Launcher(std::os::unix::process::parent_id())).ok();
        Self {
            job,
            began: Instant::now(),
            judge: Judge::new(job.size),
            listener: listener.map(|(listener, _)| listener),
            survey: None,
            gone: HashSet::new(),
            messages: Vec::new(),
            orders: Vec::new(),
        }
    }

    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.listener.as_ref().map(AsFd::as_fd)
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.survey.iter().map(|survey| survey.deadline).chain(self.judge.deadline()).min()
    }

    fn survey(&mut self) -> &mut Survey {
        self.survey.get_or_insert_with(|| {
            self.orders.push(Down::Watch(Query::Status));
            let (pictures, callers) = Default::default();
            Survey { pictures, deadline: Instant::now() + PATIENCE, callers, has_timed_out: false }
        })
    }

    pub fn admit_caller(&mut self) {
        if let Some(caller) = self.listener.as_ref().and_then(socket::accept) {
            self.survey().callers.push(caller);
        }
    }

    /// Prints the picture, and then ends the job.
    pub fn time_out(&mut self) {
        self.survey().has_timed_out = true;
    }

    pub fn hear(&mut self, message: Up) {
        match (message, &mut self.survey) {
            (Up::Still(sum), _) => self.messages.extend(self.judge.hear(sum, Instant::now()).map(announce)),
            (Up::Gone(ranks), _) => self.gone.extend(ranks),
            (Up::Pictures(pictures), Some(survey)) => {
                survey.pictures.extend(pictures.into_iter().map(|picture| (picture.rank, picture)));
            }
            _ => {}
        }
    }

    /// Does what is due.
    pub fn advance(&mut self) {
        let now = Instant::now();
        self.orders.extend(self.judge.due(now).map(|ask| Down::Watch(Query::Wave(ask))));
        let is_whole = |survey: &Survey| {
            survey.pictures.len() + self.gone.len() >= self.job.size as usize
                && (0..self.job.size)
                    .all(|rank| survey.pictures.contains_key(&rank) || self.gone.contains(&rank))
        };
        let Some(mut survey) = self.survey.take_if(|it| it.deadline <= now || is_whole(it)) else { return };
        let uses_mpi = survey.pictures.values().any(|picture| picture.queues.is_some());
        let silent = |rank| {
            let state =
                if self.gone.contains(&rank) { canvass::NOT_RUNNING } else { "its host does not answer" };
            Picture::plain(rank, String::new(), state)
        };
        let pictures =
            (0..self.job.size).map(|rank| survey.pictures.remove(&rank).unwrap_or_else(|| silent(rank)));
        let text = fold(pictures.collect(), Detail::Queues);
        let status = format!("{}\n{text}", self.heading());
        survey.callers.iter().for_each(|caller| _ = socket::send(caller, status.as_bytes()));
        if survey.has_timed_out {
            self.messages.extend(uses_mpi.then(|| Up::Notice(report::line("at the time limit:") + &text)));
            self.orders.push(Down::Dismiss(libc::SIGTERM));
        }
    }

    fn heading(&self) -> String {
        let spawned = if self.job.lineage.is_some() { " (spawned)" } else { "" };
        let program = format!("{}{spawned}", self.job.programs[0].words[0].display());
        let (ranks, hosts) = (self.job.size as usize, self.job.host_count as usize);
        let (ranks, hosts) = (report::count(ranks, "rank", "ranks"), report::count(hosts, "host", "hosts"));
        format!(
            "{}, {ranks} on {hosts}, running for {} s",
            program.escape_debug(),
            self.began.elapsed().as_secs()
        )
    }
}

fn announce(Finding { text, is_final }: Finding) -> Up {
    if is_final {
        Up::Failed(Cause::Stuck(text), Weight::Fatal)
    } else {
        Up::Notice(report::line(text.trim_end()))
    }
}
