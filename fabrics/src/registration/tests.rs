//! The cache against the real kernel, with registrations that only count.

use std::ffi::c_void;
use std::os::fd::AsRawFd;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::*;

const PIECE: usize = SHORTEST_UNKEPT;

struct Bench {
    /// A registration holds its number, and a share of `live`.
    cache: Cache<(usize, Arc<()>)>,
    made: usize,
    live: Arc<()>,
    /// Registrations are refused while this many are live.
    most_live: usize,
    access: Access,
    /// While one test changes mappings, another's cache rightly trusts nothing.
    _turn: MutexGuard<'static, ()>,
}

impl Bench {
    fn new(most_bytes: usize) -> Option<Self> {
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        Unmaps::get().inspect_err(|error| eprintln!("skipped: no userfaultfd here: {error}")).ok()?;
        Some(Self {
            cache: Cache::new(most_bytes),
            made: 0,
            live: Arc::new(()),
            most_live: usize::MAX,
            access: Access::Source,
            _turn,
        })
    }

    fn acquire(&mut self, start: *mut c_void, len: usize) -> Option<Lease> {
        let memory = NonNull::slice_from_raw_parts(NonNull::new(start.cast()).unwrap(), len);
        let register = |range, access| {
            assert_eq!((range, access), (memory, self.access));
            if Arc::strong_count(&self.live) > self.most_live {
                return Err(io::ErrorKind::OutOfMemory.into());
            }
            self.made += 1;
            Ok((self.made, self.live.clone()))
        };
        // SAFETY: these registrations touch nothing.
        unsafe { self.cache.acquire(memory, self.access, register) }
    }

    /// The number of the registration that serves one use.
    fn number(&mut self, start: *mut c_void, len: usize) -> usize {
        let lease = self.acquire(start, len).unwrap();
        let number = self.cache.get(lease).0;
        self.cache.release(lease);
        number
    }

    /// As [`Bench::number`], but waits out the changes that other tests' threads make as they end.
    fn kept(&mut self, start: *mut c_void, len: usize) -> usize {
        let mut tries = (0..100_000).filter_map(|_| {
            std::thread::yield_now();
            let lease = self.acquire(start, len)?;
            let Entry { handle: (number, _), kept, .. } = self.cache.entries[lease.0 as usize];
            self.cache.release(lease);
            kept.then_some(number)
        });
        tries.next().expect("the memory is never kept")
    }

    fn live(&self) -> usize {
        Arc::strong_count(&self.live) - 1
    }
}

fn map(at: *mut c_void, len: usize, flags: i32, file: i32) -> *mut c_void {
    let fixed = if at.is_null() { 0 } else { libc::MAP_FIXED };
    // SAFETY: a fixed address is always inside an earlier mapping of the test's own.
    let start = unsafe { libc::mmap(at, len, libc::PROT_READ | libc::PROT_WRITE, flags | fixed, file, 0) };
    assert_ne!(start, libc::MAP_FAILED);
    start
}

fn private(at: *mut c_void, len: usize) -> *mut c_void {
    map(at, len, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1)
}

const ANYWHERE: *mut c_void = std::ptr::null_mut();

#[test]
fn a_buffer_and_its_parts_are_registered_once() {
    let Some(mut bench) = Bench::new(MOST_BYTES) else { return };
    let start = private(ANYWHERE, 4 * PIECE).wrapping_byte_add(100);
    let part = bench.kept(start, PIECE);
    let whole = bench.kept(start, 3 * PIECE);
    assert_ne!(part, whole);
    for (offset, len) in [(0, 3 * PIECE), (0, PIECE), (PIECE + 1, 2 * PIECE - 1), (77, 1)] {
        assert_eq!(bench.kept(start.wrapping_byte_add(offset), len), whole);
    }
    assert_eq!(bench.live(), 1);
}

#[test]
fn a_receive_buffer_serves_sends_but_not_the_other_way_round() {
    let Some(mut bench) = Bench::new(MOST_BYTES) else { return };
    let start = private(ANYWHERE, PIECE);
    let mut number = |access| {
        bench.access = access;
        bench.kept(start, PIECE)
    };
    let [source, target, source_again] = [Access::Source, Access::Target, Access::Source].map(&mut number);
    assert!(source != target && source_again == target);
    private(start, PIECE);
    assert_ne!(number(Access::Source), target);
    assert_eq!(bench.live(), 1);
}

#[test]
fn every_way_of_losing_a_page_ends_its_registration() {
    let Some(mut bench) = Bench::new(MOST_BYTES) else { return };
    let page = rustix::param::page_size();
    for way in ["map over", "discard", "free lazily", "move away", "move over", "bury in other changes"] {
        let start = private(ANYWHERE, 3 * PIECE);
        let [before, lost, after] = [0, 1, 2].map(|piece| start.wrapping_byte_add(piece * PIECE));
        let numbers = [before, lost, after].map(|piece| bench.kept(piece, PIECE));
        let (last, other) = (after.wrapping_byte_sub(page), private(ANYWHERE, page));
        let moving = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
        // SAFETY: all these pages are the test's own, and hold nothing.
        unsafe {
            match way {
                "map over" => _ = private(last, page),
                "discard" => assert_eq!(libc::madvise(last, page, libc::MADV_DONTNEED), 0),
                "free lazily" => assert_eq!(libc::madvise(last, page, libc::MADV_FREE), 0),
                "move away" => {
                    assert_eq!(libc::mremap(last, page, page, moving | libc::MREMAP_DONTUNMAP, other), other)
                }
                "move over" => assert_eq!(libc::mremap(other, page, page, moving, last), last),
                _ => {
                    bench.kept(other, page);
                    private(last, page);
                    (0..unmaps::REMEMBERED).for_each(|_| _ = libc::madvise(other, page, libc::MADV_DONTNEED));
                }
            }
        }
        assert_ne!(bench.kept(lost, PIECE), numbers[1], "{way}");
        if way != "bury in other changes" {
            assert_eq!(
                [before, after].map(|piece| bench.kept(piece, PIECE)),
                [numbers[0], numbers[2]],
                "{way}"
            );
        }
    }
}

#[test]
fn unmapped_memory_is_unpinned_but_not_while_it_is_leased() {
    let Some(mut bench) = Bench::new(MOST_BYTES) else { return };
    let start = private(ANYWHERE, 2 * PIECE);
    bench.kept(start, PIECE);
    let lease = bench.acquire(start.wrapping_byte_add(PIECE), PIECE).unwrap();
    // SAFETY: the mapping is the test's own.
    unsafe { libc::munmap(start, 2 * PIECE) };
    while bench.cache.settle().is_none() {}
    assert_eq!(bench.live(), 1);
    bench.cache.release(lease);
    assert_eq!(bench.live(), 0);
}

#[test]
fn the_program_can_still_resize_a_mapping_of_which_a_part_is_kept() {
    let Some(mut bench) = Bench::new(MOST_BYTES) else { return };
    let start = private(ANYWHERE, 3 * PIECE);
    bench.kept(start.wrapping_byte_add(PIECE), PIECE);
    // SAFETY: the mapping is the test's own.
    assert_ne!(unsafe { libc::mremap(start, 3 * PIECE, 9 * PIECE, libc::MREMAP_MAYMOVE) }, libc::MAP_FAILED);
}

#[test]
fn shared_memory_and_files_are_never_kept() {
    let Some(mut bench) = Bench::new(MOST_BYTES) else { return };
    let file = rustix::fs::memfd_create("test", rustix::fs::MemfdFlags::CLOEXEC).unwrap();
    rustix::fs::ftruncate(&file, PIECE as u64).unwrap();
    let shared = libc::MAP_SHARED | libc::MAP_ANONYMOUS;
    for (flags, file) in
        [(shared, -1), (libc::MAP_SHARED, file.as_raw_fd()), (libc::MAP_PRIVATE, file.as_raw_fd())]
    {
        let start = private(ANYWHERE, 2 * PIECE);
        bench.kept(start, 2 * PIECE);
        let half = map(start.wrapping_byte_add(PIECE), PIECE, flags, file);
        for (start, len) in [(half, PIECE), (start, 2 * PIECE)] {
            assert_ne!(bench.number(start, len), bench.number(start, len));
        }
        assert_eq!(bench.acquire(half, PIECE - 1), None);
    }
}

#[test]
fn the_least_recently_used_goes_first_and_the_bounds_hold() {
    let Some(mut bench) = Bench::new(3 * PIECE) else { return };
    let start = private(ANYWHERE, 4 * PIECE);
    let mut number = |piece: usize| bench.kept(start.wrapping_byte_add(piece * PIECE), PIECE);
    let [first, second, _, first_again, _] = [0, 1, 2, 0, 3].map(&mut number);
    assert_eq!([first_again, number(0)], [first; 2]);
    assert_ne!(number(1), second);
    bench.number(start, 4 * PIECE);
    assert_eq!(bench.live(), 3);

    bench.cache = Cache::new(MOST_BYTES);
    let page = rustix::param::page_size();
    let start = private(ANYWHERE, 2 * MOST_KEPT * page);
    (0..2 * MOST_KEPT).for_each(|index| _ = bench.kept(start.wrapping_byte_add(index * page), page));
    assert_eq!(bench.live(), MOST_KEPT);
}

#[test]
fn the_caches_of_a_process_share_its_bound() {
    let Some(mut bench) = Bench::new(4 * PIECE) else { return };
    let (_other, start) = (Cache::<()>::new(4 * PIECE), private(ANYWHERE, 4 * PIECE));
    (0..4).for_each(|piece| _ = bench.kept(start.wrapping_byte_add(piece * PIECE), PIECE));
    assert_eq!(bench.live(), 2);
}

#[test]
fn idle_registrations_give_way_when_one_is_refused() {
    let Some(mut bench) = Bench::new(MOST_BYTES) else { return };
    bench.most_live = 2;
    let start = private(ANYWHERE, 4 * PIECE);
    let piece = |index: usize| start.wrapping_byte_add(index * PIECE);
    bench.kept(piece(0), PIECE);
    assert_eq!([1, 2, 3].map(|index| bench.acquire(piece(index), PIECE).is_some()), [true, true, false]);
}

/// New pages can be in use before the thread that replaced the old ones has returned from its call.
#[test]
fn pages_that_another_thread_is_replacing_are_not_reused() {
    let Some(mut bench) = Bench::new(MOST_BYTES) else { return };
    let start = private(ANYWHERE, PIECE);
    let (address, turn) = (start.expose_provenance(), AtomicUsize::new(0));
    const ROUNDS: usize = 200;
    let stale = std::thread::scope(|scope| {
        scope.spawn(|| {
            for round in 1..=ROUNDS {
                while turn.load(SeqCst) < round {
                    std::thread::yield_now();
                }
                private(std::ptr::with_exposed_provenance_mut(address), PIECE);
            }
        });
        let is_stale = |&round: &usize| {
            let old = bench.kept(start, PIECE);
            // SAFETY: the address is mapped throughout, to old pages or to new ones, which are zero.
            unsafe {
                start.cast::<u8>().write_volatile(1);
                turn.store(round, SeqCst);
                while start.cast::<u8>().read_volatile() == 1 {
                    std::thread::yield_now();
                }
            }
            bench.number(start, PIECE) == old
        };
        (1..=ROUNDS).filter(is_stale).count()
    });
    assert_eq!(stale, 0);
}
