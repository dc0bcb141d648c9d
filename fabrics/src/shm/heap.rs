//! Memory that a rank's node peers can map, so that a message from or to it is copied once.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io;
use std::ptr::NonNull;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError};

use memmap2::{Advice, MmapMut, MmapRaw};

use super::file::SharedFile;

/// The part of the node's file that each member's heap may fill. The rings come before the first.
pub const HEAP_BYTES: u64 = 1 << 40;

/// Shorter allocations gain nothing from being shared.
pub const SHORTEST_SHARED: usize = 8 << 10;

pub fn heap_start(member: usize) -> u64 {
    (member as u64 + 1) * HEAP_BYTES
}

enum Allocation {
    Private(#[expect(dead_code, reason = "owns the memory")] Vec<Line>),
    Shared { map: MmapRaw, file: Arc<SharedFile>, offset: u64, snapshot: Option<MmapMut> },
}

#[repr(align(64))]
struct Line(#[expect(dead_code, reason = "gives the size")] [u8; 64]);

struct Heap {
    file: Option<Arc<SharedFile>>,
    /// Unused ranges of the file: start to length.
    gaps: BTreeMap<u64, u64>,
    /// By address.
    allocations: BTreeMap<usize, Allocation>,
}

/// One per process, because the fork handlers must find it.
static HEAP: Mutex<Heap> =
    Mutex::new(Heap { file: None, gaps: BTreeMap::new(), allocations: BTreeMap::new() });
static SHARED_COUNT: AtomicUsize = AtomicUsize::new(0);

fn heap() -> MutexGuard<'static, Heap> {
    HEAP.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Makes later allocations come from `member`'s part of the file.
pub(super) fn attach(file: Arc<SharedFile>, member: usize) {
    static HANDLERS: Once = Once::new();
    HANDLERS.call_once(|| {
        // SAFETY: the handlers take only the heap's own lock, and hold it across the fork.
        _ = unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) }
    });
    let mut heap = heap();
    heap.file = Some(file);
    heap.gaps = BTreeMap::from([(heap_start(member), HEAP_BYTES)]);
}

/// Allocates memory aligned to a cache line: shared if that is possible and useful, else private.
pub fn allocate(len: usize) -> io::Result<NonNull<u8>> {
    // The kernel refuses a private request that the machine could never meet, but would fill a shared
    // one until it ran out of memory. So the private one is always tried first.
    let mut private = Vec::<Line>::new();
    private.try_reserve_exact(len.div_ceil(64).max(1)).map_err(|_| io::ErrorKind::OutOfMemory)?;
    if len >= SHORTEST_SHARED
        && let Ok((memory, _)) = allocate_shared(len)
    {
        return Ok(memory);
    }
    let memory = NonNull::from(private.spare_capacity_mut()).cast();
    heap().allocations.insert(memory.addr().get(), Allocation::Private(private));
    Ok(memory)
}

/// Allocates zeroed, page-aligned memory, and returns it with the offset by which peers map it.
pub fn allocate_shared(len: usize) -> io::Result<(NonNull<u8>, u64)> {
    let len =
        len.max(1).checked_next_multiple_of(rustix::param::page_size()).ok_or(io::ErrorKind::OutOfMemory)?;
    let mut heap = heap();
    let file = heap.file.clone().ok_or(io::ErrorKind::Unsupported)?;
    let gap = heap.gaps.iter().find(|(_, room)| **room >= len as u64);
    let (&offset, &room) = gap.ok_or(io::ErrorKind::OutOfMemory)?;
    let map = file.map(offset, len)?;
    // Huge pages are a gain where the system allows them, and no loss elsewhere.
    _ = map.advise(Advice::HugePage);
    file.provide(offset, len).inspect_err(|_| file.discard(offset, len))?;
    heap.gaps.remove(&offset);
    if room > len as u64 {
        heap.gaps.insert(offset + len as u64, room - len as u64);
    }
    let memory = NonNull::new(map.as_mut_ptr()).expect("a mapping is not null");
    heap.allocations.insert(memory.addr().get(), Allocation::Shared { map, file, offset, snapshot: None });
    SHARED_COUNT.fetch_add(1, Relaxed);
    Ok((memory, offset))
}

/// Frees an allocation. Returns `false` if `memory` is not the start of one.
///
/// # Safety
/// Nothing uses the memory afterwards.
pub unsafe fn release(memory: *mut u8) -> bool {
    let mut heap = heap();
    let Some(allocation) = heap.allocations.remove(&memory.addr()) else { return false };
    if let Allocation::Shared { map, file, offset, .. } = allocation {
        SHARED_COUNT.fetch_sub(1, Relaxed);
        // A forked child has a private copy, and no file.
        if heap.file.as_ref().is_some_and(|current| Arc::ptr_eq(current, &file)) {
            file.discard(offset, map.len());
            heap.add_gap(offset, map.len() as u64);
        }
    }
    true
}

/// Where `memory` lies in the node's file, if all of it is inside one shared allocation.
pub fn locate(memory: NonNull<[u8]>) -> Option<u64> {
    if SHARED_COUNT.load(Relaxed) == 0 {
        return None;
    }
    let address = memory.addr().get();
    match heap().allocations.range(..=address).next_back()? {
        (start, Allocation::Shared { map, offset, .. }) if address - start + memory.len() <= map.len() => {
            Some(offset + (address - start) as u64)
        }
        _ => None,
    }
}

impl Heap {
    fn add_gap(&mut self, mut start: u64, mut len: u64) {
        len += self.gaps.remove(&(start + len)).unwrap_or(0);
        if let Some((&before, &room)) = self.gaps.range(..start).next_back()
            && before + room == start
        {
            (start, len) = (before, len + room);
        }
        self.gaps.insert(start, len);
    }

    fn shared(&mut self) -> impl Iterator<Item = (&MmapRaw, &mut Option<MmapMut>)> {
        self.allocations.values_mut().filter_map(|allocation| match allocation {
            Allocation::Shared { map, snapshot, .. } => Some((&*map, snapshot)),
            Allocation::Private(_) => None,
        })
    }
}

thread_local! {
    static HELD_OVER_FORK: Cell<Option<MutexGuard<'static, Heap>>> = const { Cell::new(None) };
}

/// Copies before the fork, because the parent may write again as soon as it returns.
extern "C" fn before_fork() {
    let mut heap = heap();
    if heap.file.is_some() {
        for (map, snapshot) in heap.shared() {
            *snapshot = MmapMut::map_anon(map.len()).ok();
            if let Some(copy) = snapshot {
                // SAFETY: two distinct mappings of the same length.
                unsafe { copy.as_mut_ptr().copy_from_nonoverlapping(map.as_ptr(), map.len()) };
            }
        }
    }
    HELD_OVER_FORK.set(Some(heap));
}

extern "C" fn in_parent() {
    if let Some(mut heap) = HELD_OVER_FORK.take() {
        heap.shared().for_each(|(_, snapshot)| *snapshot = None);
    }
}

extern "C" fn in_child() {
    let Some(mut heap) = HELD_OVER_FORK.take() else { return };
    // The descriptor is closed by number, so its owner must never drop.
    std::mem::forget(heap.file.take());
    for (map, snapshot) in heap.shared() {
        if let Some(mut copy) = snapshot.take() {
            let (from, to) = (copy.as_mut_ptr().cast(), map.as_mut_ptr().cast());
            // SAFETY: the shared mapping was not inherited, so the copy moves into a hole of its own size.
            _ = unsafe {
                rustix::mm::mremap_fixed(from, map.len(), map.len(), rustix::mm::MremapFlags::MAYMOVE, to)
            };
            std::mem::forget(copy);
        }
    }
}
