//! The thread that answers for a rank.

use std::os::fd::AsRawFd;
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::thread::{Pid, gettid};
use weft_fabrics::fork::{Private, spawn_deaf};
use weft_watch::socket::{self, Listener};
use weft_watch::{Ask, Doubt, Finding, Query, Reply, STUCK_STATUS, Sum, decode, encode};

use super::look::Standing;
use super::relay::{self, Family, Relay};
use super::sleepers::{self, Sleeper, WaitId};
use super::threads::{self, Others};
use super::{INTERFACE, inquiry, wording};
use crate::Engine;
use crate::runtime::{Bell, sleep_on};

/// A wait is looked into once it has lasted this long, and again at this interval while the rank is not still.
const LONG_WAIT: Duration = Duration::from_secs(1);
/// How long a thread that is woken has to fall asleep again, and a caller to ask its question.
const PATIENCE: Duration = Duration::from_millis(500);
/// How soon a packet that found no room is tried again.
const RETRY: Duration = Duration::from_millis(10);

static RUNNING: Mutex<Option<(Arc<Bell>, JoinHandle<()>)>> = Mutex::new(None);
static STOPPING: AtomicBool = AtomicBool::new(false);

struct Watcher {
    /// The first lane's.
    engine: Arc<Engine>,
    bell: Arc<Bell>,
    /// Absent where abstract sockets are forbidden.
    listener: Option<Private<UnixListener>>,
    /// Absent under Weft's `mpiexec`, whose own links then carry the waves.
    relay: Option<Relay>,
    /// The wave that this rank has yet to answer.
    ask: Option<Ask>,
    /// The waits that slept at the last look, and when to look next. With none, the next to sleep rings the bell.
    seen: Vec<WaitId>,
    next_look: Option<Instant>,
    first_thread: Pid,
}

pub(crate) fn start(engine: &Arc<Engine>) -> std::io::Result<()> {
    let (bell, is_stray) = (Arc::new(Bell::new()?), !engine.has_own_launcher());
    let role = if is_stray {
        Listener::Stray { job: stray_job(engine), rank: engine.rank() }
    } else {
        Listener::Rank
    };
    let listener = socket::listen(&role).ok().map(|(listener, name)| {
        engine.tell_launcher(&encode(&Reply::Listening(name)));
        Private::new(listener)
    });
    let relay = is_stray.then(|| {
        let (mut relay, mut lane) = (Relay::new(Family::of(engine), engine.size()), engine.lock());
        lane.protocol.mailbox.bell = Some(bell.clone());
        relay.greet(|parent| engine.node_of(parent) != engine.node_of(engine.rank()));
        relay.exchange(&mut lane, Instant::now());
        relay
    });
    let (engine, ask, seen, first_thread) = (engine.clone(), Some(Ask::FIRST), Vec::new(), gettid());
    let watcher =
        Watcher { engine, bell: bell.clone(), listener, relay, ask, seen, next_look: None, first_thread };
    *RUNNING.lock() = Some((bell, spawn_deaf("weft-watch", move || watcher.run())?));
    Ok(())
}

pub(crate) fn stop() {
    if let Some((bell, thread)) = RUNNING.lock().take() {
        STOPPING.store(true, SeqCst);
        bell.ring();
        _ = thread.join();
    }
}

/// What a user would call the job: Slurm's step, or else the process that started it.
fn stray_job(engine: &Engine) -> String {
    let number = |name| std::env::var(name).ok()?.parse::<u32>().ok();
    match number("SLURM_JOB_ID").zip(number("SLURM_STEP_ID")) {
        _ if engine.size() == 1 => std::process::id().to_string(),
        Some((job, step)) => format!("{job}.{step}"),
        None => std::os::unix::process::parent_id().to_string(),
    }
}

impl Watcher {
    fn run(mut self) {
        let mut next_audit = weft_settings::CHECK.get().then(Instant::now);
        while !STOPPING.load(SeqCst) {
            if let Some(next) = next_audit.as_mut().filter(|next| **next <= Instant::now()) {
                self.engine.lock().let_go_of_overdue_holds();
                *next = Instant::now() + LONG_WAIT;
            }
            if let Some(ask) = self.ask.filter(|_| self.has_long_wait())
                && let Some(sum) = self.answer(ask)
            {
                self.ask = None;
                match &mut self.relay {
                    Some(relay) => relay.answer(sum, Instant::now()),
                    None => self.engine.tell_launcher(&encode(&Reply::Still { wave: ask.wave, sum })),
                }
                self.exchange();
                continue;
            }
            let relay = self.relay.as_ref();
            let retry = relay.filter(|relay| relay.has_backlog()).map(|_| Instant::now() + RETRY);
            let relay_is_due = retry.or(relay.and_then(Relay::deadline));
            let deadline =
                relay_is_due.into_iter().chain(self.ask.and(self.next_look)).chain(next_audit).min();
            let descriptors =
                [self.bell.descriptor()].into_iter().chain(self.listener.iter().map(|it| it.as_raw_fd()));
            // The sleep is cut to whole milliseconds.
            let most =
                deadline.map(|it| it.saturating_duration_since(Instant::now()) + Duration::from_millis(1));
            let [is_rung, is_called] = sleep_on(descriptors, most);
            if is_rung {
                self.bell.silence();
            }
            if is_called {
                self.serve_caller();
            }
            if relay::has_mail() || relay_is_due.is_some_and(|due| due <= Instant::now()) {
                self.exchange();
            }
        }
    }

    /// Says, no more often than once a second, whether a wait has lasted since the last time.
    fn has_long_wait(&mut self) -> bool {
        let now = Instant::now();
        if self.next_look.is_some_and(|next| now < next) {
            return false;
        }
        let before = std::mem::replace(&mut self.seen, sleepers::waits(&self.bell));
        self.next_look = (!self.seen.is_empty()).then_some(now + LONG_WAIT);
        self.seen.iter().any(|wait| before.contains(wait))
    }

    fn take_up(&mut self, ask: Ask) {
        ask.lets_go.inspect(|&is_sure| self.engine.lock().let_go_of_blamed_holds(is_sure));
        (self.ask, self.next_look) = (Some(ask), None);
    }

    fn exchange(&mut self) {
        let Some(relay) = &mut self.relay else { return };
        let asked = relay.exchange(&mut self.engine.lock(), Instant::now());
        match relay.finding.take() {
            Some(Finding { text, is_final: true }) => self.engine.abort(STUCK_STATUS.into(), text.trim_end()),
            Some(Finding { text, .. }) => self.engine.warn("stuck", text.trim_end()),
            None => {}
        }
        asked.into_iter().for_each(|ask| self.take_up(ask));
    }

    fn serve_caller(&mut self) {
        let Some(caller) = self.listener.as_deref().and_then(socket::accept).map(Private::new) else {
            return;
        };
        match socket::receive(&caller, LONG_WAIT * 10).ok().and_then(|bytes| decode(&bytes)) {
            Some(Query::Wave(ask)) if self.relay.is_none() => self.take_up(ask),
            Some(Query::Status) => {
                let reply = encode(&Reply::Status(wording::picture(&self.engine, &self.rouse(true).0)));
                match self.relay {
                    Some(_) => _ = socket::send(&caller, &reply),
                    None => self.engine.tell_launcher(&reply),
                }
            }
            _ => {}
        }
    }

    /// Returns the threads that stay in their waits, and whether those are all that slept or work for a task.
    fn rouse(&self, with_inquiry: bool) -> (Vec<Sleeper>, bool) {
        if with_inquiry {
            self.engine.lanes().for_each(|lane| inquiry::mark_pending(&mut lane.lock()));
        }
        inquiry::set_open(with_inquiry);
        let (sleepers, are_all_back) = sleepers::rouse(PATIENCE);
        inquiry::set_open(false);
        let sleeps = |runner| sleepers.iter().any(|sleeper| sleeper.pthread == runner);
        let is_calm = are_all_back && self.engine.lanes().all(|lane| lane.lock().runners().all(sleeps));
        (sleepers, is_calm)
    }

    /// `None` unless the rank is still.
    fn answer(&self, ask: Ask) -> Option<Sum> {
        (!self.engine.is_open_to_others()).then_some(())?;
        let (sleepers, is_calm) = self.rouse(ask.with_pictures);
        let threads = Vec::from_iter(sleepers.iter().filter(|it| !it.is_helper).map(|it| it.thread));
        // A program that waits on a second thread has them, whatever it has asked for.
        let is_threaded =
            INTERFACE.get().is_none_or(|it| (it.is_threaded)()) || threads != [self.first_thread];
        let others = if is_threaded { threads::others(&threads) } else { Others::None };
        if !is_calm || threads.is_empty() || others == Others::Busy {
            return None;
        }
        let mut standings = self.engine.lanes().map(|lane| lane.lock().standing(self.engine.size()));
        let Standing { steps, tally } =
            standings.try_fold(Standing::default(), |sum, it| Some(sum.add(it?)))?;
        let doubts = [
            (others == Others::Idle, Doubt::Threads),
            (threads::is_traced(), Doubt::Debugger),
            (!weft_settings::END_HANGS.get(), Doubt::Setting),
        ];
        let doubt = doubts.into_iter().find_map(|(holds, doubt)| holds.then_some(doubt));
        let waits = Vec::from_iter(sleepers.iter().map(|sleeper| sleeper.wait));
        let mut sum = Sum::of_rank((self.engine.rank(), std::process::id(), waits, steps), tally, doubt);
        sum.is_held = self.engine.lock().blame_holds();
        sum.pictures.extend(ask.with_pictures.then(|| wording::picture(&self.engine, &sleepers)));
        Some(sum)
    }
}
