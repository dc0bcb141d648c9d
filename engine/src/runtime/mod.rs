//! An engine: one lane, behind a lock, with the threads, clock and launcher that lanes lack. A rank has one
//! engine, or several if its threads are to use different communicators without taking turns.

mod background;
mod early_exit;
mod events;
mod home;
mod launcher;
mod lock;
mod report;
mod services;
mod siblings;
mod station;
mod wait;

use std::os::fd::RawFd;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::Mutex;
use weft_fabrics::shm::heap;
use weft_fabrics::{Alarm, Lanes, MOST_LANES, Network, Opened, Rank};

pub(crate) use self::events::forget_waker;
use self::launcher::Launcher;
pub(crate) use self::lock::this_thread;
use self::lock::{BiasedLock, Guard};
use self::report::Report;
use self::siblings::Siblings;
use self::station::Station;
pub(crate) use self::station::{Bell, sleep_on};
use crate::diagnose::hang;
use crate::{Class, Error, Lane, Result};

/// Derefs to the [`Lane`]. The lock is not re-entrant.
pub type LaneGuard<'a> = Guard<'a, Station>;

pub struct Engine {
    station: BiasedLock<Station>,
    /// Set by the program's polls and cleared by the progress thread, which thus sees them stop.
    polled: AtomicBool,
    /// How many polls a waiter makes before it thinks of pausing.
    spins: u32,
    crowded: bool,
    home: Option<usize>,
    yields: AtomicU8,
    stopping: AtomicBool,
    background: Mutex<Option<(Arc<Bell>, JoinHandle<()>)>>,
    descriptors: Vec<RawFd>,
    alarm: Arc<Alarm>,
    /// This lane's place among its siblings.
    number: u32,
    siblings: Option<Arc<Siblings>>,
    nodes: Arc<[Rank]>,
    host: String,
    launcher: Arc<Launcher>,
}

impl Engine {
    /// Joins the job that the launcher has started, or makes a job of one rank. A rank that cannot join
    /// ends the job with the reason, since the others would wait for it.
    pub fn start() -> Result<Arc<Self>> {
        Self::start_with(Lanes::ONE)
    }

    /// Like [`Engine::start`], for a program whose threads communicate at the same time. Rank 0's choice
    /// holds for the job.
    pub fn start_threaded() -> Result<Arc<Self>> {
        Self::start_with(Lanes::PerCpu)
    }

    fn start_with(unless_set: Lanes) -> Result<Arc<Self>> {
        static STARTED: AtomicBool = AtomicBool::new(false);
        if STARTED.swap(true, Relaxed) {
            return Err(Error::new(Class::Other, "this process has joined its job already"));
        }
        let can_bias = lock::prepare();
        let launcher = Launcher::find()?;
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let rank = launcher.rank;
        let give_up = |cause: &dyn std::fmt::Display| -> ! {
            launcher.abort(1, &format!("rank {rank} on {host} cannot start MPI: {cause}"))
        };
        weft_settings::check().unwrap_or_else(|problem| give_up(&problem));
        if weft_settings::CHECK.get() && weft_settings::PROFILE.get().is_some() {
            give_up(&"the checker changes what the profiler measures; use -check_mpi or -profile, not both");
        }
        let report = Report::begin(&launcher, &host).unwrap_or_else(|fault| give_up(&fault));
        let choice = weft_settings::FABRICS.get();
        let lanes = match weft_settings::LANES.get() {
            _ if weft_settings::CHECK.get() => Lanes::ONE,
            None => unless_set,
            Some(count @ 1..=MOST_LANES) => Lanes::Exactly(count),
            Some(count) => give_up(&format!("WEFT_LANES is {count}, but a rank has 1 to {MOST_LANES} lanes")),
        };
        let opened =
            weft_fabrics::open(rank, launcher.size, &host, choice.as_deref(), lanes, launcher.clone());
        let opened = opened.unwrap_or_else(|fault| give_up(&fault));
        report.print(&opened);
        let engines = Self::assemble(opened, &launcher, &host, can_bias);
        for engine in &engines {
            engine
                .start_background()
                .unwrap_or_else(|error| give_up(&format!("no progress thread: {error}")));
        }
        hang::start(&engines[0])
            .unwrap_or_else(|error| give_up(&format!("no thread to watch for hangs: {error}")));
        Ok(engines[0].clone())
    }

    /// One engine for each lane.
    fn assemble(opened: Opened, launcher: &Arc<Launcher>, host: &str, can_bias: bool) -> Vec<Arc<Self>> {
        let (count, nodes) = (1 + opened.further.len() as u32, Arc::<[Rank]>::from(opened.nodes));
        let siblings = (count > 1).then(Arc::<Siblings>::default);
        let assemble = |(number, (mut network, alarm)): (u32, (Network, Arc<Alarm>))| {
            let descriptors = network.descriptors();
            let mut lane = Lane::new(network);
            lane.protocol.requests.number(number, count);
            Arc::new(Self {
                descriptors,
                station: BiasedLock::new(Station::new(lane), can_bias),
                polled: AtomicBool::new(true),
                spins: wait::spins(opened.crowded),
                crowded: opened.crowded,
                home: opened.home,
                yields: AtomicU8::new(0),
                stopping: AtomicBool::new(false),
                background: Mutex::new(None),
                alarm,
                number,
                siblings: siblings.clone(),
                nodes: nodes.clone(),
                host: host.to_owned(),
                launcher: launcher.clone(),
            })
        };
        let lanes = [(opened.network, opened.alarm)].into_iter().chain(opened.further);
        let engines = Vec::from_iter((0..).zip(lanes).map(assemble));
        siblings.inspect(|siblings| siblings.introduce(&engines));
        engines
    }

    /// An engine with no launcher and no progress thread, over a simulated network.
    pub(crate) fn simulated(network: Network, nodes: Vec<Rank>) -> Arc<Self> {
        let launcher = Arc::new(Launcher::absent(network.rank(), network.size()));
        // Nothing sets it, and thousands of engines would run out of descriptors.
        static ALARM: std::sync::OnceLock<Arc<Alarm>> = std::sync::OnceLock::new();
        let alarm =
            ALARM.get_or_init(|| Arc::new(Alarm::new().expect("a test has descriptors to spare"))).clone();
        let (further, unused) = Default::default();
        let opened = Opened { network, alarm, further, nodes, crowded: true, home: None, unused };
        Self::assemble(opened, &launcher, "sim", false).swap_remove(0)
    }

    fn start_background(self: &Arc<Self>) -> std::io::Result<()> {
        let bell = Arc::new(Bell::new()?);
        let (engine, its_bell) = (self.clone(), bell.clone());
        let thread =
            weft_fabrics::fork::spawn_deaf("weft-progress", move || engine.run_background(&its_bell))?;
        *self.background.lock() = Some((bell, thread));
        Ok(())
    }

    /// Leaves the job. It returns when every rank has called it.
    pub fn shut_down(&self) -> Result<()> {
        hang::meet_to_leave(self.first_lane())?;
        self.leave_other_jobs();
        let offspring = self.dismiss_attendant();
        hang::stop();
        events::stop(self);
        self.lanes().try_for_each(Self::stop_background)?;
        // With the progress threads gone nobody would hear the alarms, so this wait must not sleep.
        let mut open = Vec::from_iter(self.lanes().map(Self::lock));
        let mut round = 0;
        while !open.is_empty() {
            let mut moved = false;
            open.retain_mut(|lane| {
                let is_open = !lane.network.close();
                if is_open && lane.progress() {
                    moved = true;
                } else if is_open {
                    self.check_fault(lane);
                }
                is_open
            });
            if !moved && !open.is_empty() {
                std::thread::sleep(Duration::from_micros(round.min(1000)));
            }
            round += 1;
        }
        self.launcher.ask(weft_pmi::Client::finalize)?;
        offspring
    }

    fn stop_background(&self) -> Result<()> {
        self.stopping.store(true, Relaxed);
        let Some((bell, thread)) = self.background.lock().take() else { return Ok(()) };
        bell.ring();
        thread.join().map_err(|_| Error::new(Class::Intern, "the progress thread has panicked"))
    }

    /// Ends the whole job. It does not take the lane's lock.
    pub fn abort(&self, status: i32, message: &str) -> ! {
        self.launcher.abort(status, message)
    }

    fn check_fault(&self, lane: &mut Lane) {
        if let Some(fault) = lane.protocol.fault.take() {
            self.launcher.abort_for_fault(&format!("rank {} on {}: {fault}", self.rank(), self.host));
        }
    }

    #[inline(always)]
    pub fn lock(&self) -> LaneGuard<'_> {
        self.station.lock()
    }

    /// Takes the lock only if that is free of charge, for a fast path that keeps the rest out of line.
    #[inline(always)]
    pub fn try_biased(&self) -> Option<LaneGuard<'_>> {
        self.station.try_biased()
    }

    pub fn rank(&self) -> Rank {
        self.launcher.rank
    }

    pub fn size(&self) -> u32 {
        self.launcher.size
    }

    pub fn host(&self) -> &str {
        &self.host
    }

    /// The lowest world rank with which `rank` talks through shared memory; itself if there is none.
    pub fn node_of(&self, rank: Rank) -> Rank {
        self.nodes.get(rank as usize).copied().unwrap_or_else(|| crate::dynamic::strangers::node(rank))
    }

    /// Whether this machine's ranks outnumber their CPUs. Ranks on other machines may differ.
    #[inline(always)]
    pub fn crowded(&self) -> bool {
        self.crowded
    }

    /// Which of the launcher's programs this rank runs.
    pub fn appnum(&self) -> Result<Option<u32>> {
        Ok(self.launcher.ask(weft_pmi::Client::appnum)?)
    }

    pub fn universe_size(&self) -> Result<Option<u32>> {
        Ok(self.launcher.ask(weft_pmi::Client::universe_size)?)
    }

    /// Allocates memory that messages within a node are copied from and to in one step.
    pub fn allocate(&self, len: usize) -> Result<NonNull<u8>> {
        heap::allocate(len)
            .map_err(|error| Error::new(Class::NoMem, format!("cannot allocate {len} bytes: {error}")))
    }

    /// Frees what [`Engine::allocate`] or [`Lane::allocate_shared`] returned.
    ///
    /// # Safety
    /// Nothing uses the memory afterwards.
    pub unsafe fn release(&self, memory: *mut u8) -> Result<()> {
        // SAFETY: promised by the caller.
        let known = unsafe { heap::release(memory) };
        known
            .then_some(())
            .ok_or_else(|| Error::new(Class::Base, format!("{memory:p} is not memory that MPI allocated")))
    }
}
