//! Learns from userfaultfd which pages the process has given up, with no hook in `malloc` or libc.
//!
//! Memory is watched for write faults, but none is ever protected, so only the events that report
//! `munmap`, `mremap`, `brk` and `madvise` arrive. The caller of each is held until a thread reads its event.

use std::ffi::c_ulong;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use linux_raw_sys::general::*;
use linux_raw_sys::ioctl::{UFFDIO_API, UFFDIO_REGISTER, UFFDIO_WRITEPROTECT};
use memmap2::MmapMut;
use rustix::event::{PollFd, PollFlags};
use rustix::mm::UserfaultfdFlags;

use crate::fork::{self, Private};

/// How many changes are remembered. A cache that falls further behind forgets everything.
pub const REMEMBERED: usize = 1024;

/// One per process, since a mapping can have only one watcher.
pub struct Unmaps {
    events: Private<OwnedFd>,
    /// A watched page that is never touched, for [`Unmaps::settle`] to ask about.
    probe: MmapMut,
    /// An event may have been read, which lets its caller go on, and not yet be in the log.
    busy: AtomicBool,
    count: AtomicUsize,
    log: Box<[[AtomicUsize; 2]]>,
}

impl Unmaps {
    /// Starts to watch, on first use. Fails before Linux 5.11, and in containers that forbid the call.
    pub fn get() -> Result<&'static Self, &'static io::Error> {
        static UNMAPS: OnceLock<io::Result<&Unmaps>> = OnceLock::new();
        UNMAPS.get_or_init(Self::start).as_ref().copied()
    }

    fn start() -> io::Result<&'static Self> {
        let user_mode_only = UserfaultfdFlags::from_bits_retain(UFFD_USER_MODE_ONLY);
        let flags = UserfaultfdFlags::CLOEXEC | UserfaultfdFlags::NONBLOCK | user_mode_only;
        let unmaps = Self {
            // SAFETY: the descriptor is never used to change memory.
            events: Private::new(unsafe { rustix::mm::userfaultfd(flags) }?),
            probe: MmapMut::map_anon(rustix::param::page_size())?,
            busy: AtomicBool::new(false),
            count: AtomicUsize::new(0),
            log: (0..REMEMBERED).map(|_| Default::default()).collect(),
        };
        let features = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMAP | UFFD_FEATURE_EVENT_REMOVE;
        unmaps.ask(UFFDIO_API, uffdio_api { api: UFFD_API.into(), features: features.into(), ioctls: 0 })?;
        let unmaps: &Self = Box::leak(Box::new(unmaps));
        // A thread that is starting allocates, so nothing may be watched until this one is past that.
        fork::spawn_deaf("weft-unmaps", || unmaps.read_events())?;
        while unmaps.count.load(SeqCst) == 0 {
            std::thread::yield_now();
        }
        unmaps.watch(&unmaps.probe_range())?;
        Ok(unmaps)
    }

    /// Watches whole mappings. Part of one would split it, and the program's `mremap` of it would fail.
    pub fn watch(&self, mappings: &Range<usize>) -> io::Result<()> {
        let mode = UFFDIO_REGISTER_MODE_WP.into();
        self.ask(UFFDIO_REGISTER, uffdio_register { range: raw_range(mappings), mode, ioctls: 0 })
    }

    /// Waits until the log holds every change made so far. Returns `false` if another thread is in the
    /// middle of one: its pages are gone, and their addresses free for reuse, before its event is sent.
    pub fn settle(&self) -> bool {
        // The kernel refuses this from the start of such a change until its event has been read.
        let nothing = uffdio_writeprotect { range: raw_range(&self.probe_range()), mode: 0 };
        let calm = self.ask(UFFDIO_WRITEPROTECT, nothing).is_ok();
        while calm && self.busy.load(SeqCst) {
            std::thread::yield_now();
        }
        calm
    }

    /// How many changes have been logged.
    #[inline]
    pub fn count(&self) -> usize {
        self.count.load(SeqCst)
    }

    /// The addresses of change `number`, or all addresses if it is no longer remembered.
    pub fn change(&self, number: usize) -> Range<usize> {
        let [start, end] = self.log[number % REMEMBERED].each_ref().map(|bound| bound.load(SeqCst));
        if self.count() - number < REMEMBERED { start..end } else { 0..usize::MAX }
    }

    /// Never allocates, frees or locks: the thread that waits for it may hold any lock, `malloc`'s too.
    fn read_events(&self) {
        self.record(0, 0);
        let mut bytes = [0; size_of::<uffd_msg>()];
        loop {
            _ = rustix::event::poll(&mut [PollFd::new(&self.events, PollFlags::IN)], None);
            self.busy.store(true, SeqCst);
            let read = rustix::io::read(&self.events, &mut bytes);
            if read.is_ok() {
                // SAFETY: a message is plain numbers, and its kind says which of them are set.
                unsafe {
                    let uffd_msg { event, arg, .. } = bytes.as_ptr().cast::<uffd_msg>().read_unaligned();
                    match event.into() {
                        UFFD_EVENT_REMAP => self.record(arg.remap.from, arg.remap.from + arg.remap.len),
                        _ => self.record(arg.remove.start, arg.remove.end),
                    }
                }
            }
            self.busy.store(false, SeqCst);
            if read == Err(rustix::io::Errno::BADF) {
                // The program has closed the descriptor. Nothing settles from now on, so nothing is reused.
                return;
            }
        }
    }

    fn record(&self, start: u64, end: u64) {
        let [first, last] = &self.log[self.count() % REMEMBERED];
        first.store(start as usize, SeqCst);
        last.store(end as usize, SeqCst);
        self.count.fetch_add(1, SeqCst);
    }

    fn probe_range(&self) -> Range<usize> {
        let start = self.probe.as_ptr().addr();
        start..start + self.probe.len()
    }

    fn ask<T>(&self, request: u32, mut argument: T) -> io::Result<()> {
        // SAFETY: each request is given its own struct, and none changes what memory holds.
        match unsafe { libc::ioctl(self.events.as_raw_fd(), c_ulong::from(request), &raw mut argument) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

fn raw_range(range: &Range<usize>) -> uffdio_range {
    uffdio_range { start: range.start as u64, len: range.len() as u64 }
}
