//! Making and freeing windows, and the memory in them.

use std::ptr::{NonNull, null_mut};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};

use bytemuck::{Pod, Zeroable};
use weft_fabrics::shm::heap;

use super::link::{Home, Memory};
use super::{Blanket, Control, Grant, Shared, Target, Window, out_of_order};
use crate::{Class, Comm, Error, PROC_NULL, Predefined, Result};

const NOWHERE: u64 = u64::MAX;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flavour {
    Created,
    Allocated,
    Shared,
    Dynamic,
}

/// A member's memory, as this process can load and store it.
#[derive(Debug, Clone, Copy)]
pub struct Segment {
    pub base: *mut u8,
    pub len: usize,
    pub unit: usize,
}

/// What each member tells the others. Offsets are in the node's shared memory, or `NOWHERE`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Card {
    len: u64,
    unit: u64,
    memory: u64,
    /// The member whose heap the memory is in.
    owner: u64,
    control: u64,
}

/// Memory that is given back unless a window comes to own it.
struct Allocations<'a>(&'a Comm, Vec<*mut u8>);

impl Allocations<'_> {
    /// Where it can, this takes memory that node peers can map.
    fn take(&mut self, len: usize) -> Result<(NonNull<u8>, u64)> {
        let memory = self.0.engine().allocate(len.max(heap::SHORTEST_SHARED))?;
        self.1.push(memory.as_ptr());
        Ok((memory, offset_of(memory.as_ptr(), len)))
    }
}

impl Drop for Allocations<'_> {
    fn drop(&mut self) {
        for &memory in &self.1 {
            // SAFETY: no window has it, or no longer.
            _ = unsafe { self.0.engine().release(memory) };
        }
    }
}

fn offset_of(base: *mut u8, len: usize) -> u64 {
    let memory = NonNull::new(std::ptr::slice_from_raw_parts_mut(base, len));
    memory.and_then(heap::locate).unwrap_or(NOWHERE)
}

/// Gives every rank an error if any has one, so that none waits for a rank that has given up.
fn agree<T>(comm: &Comm, outcome: Result<T>) -> Result<T> {
    let mut failed = [if outcome.is_ok() { -1 } else { comm.rank() as i64 }];
    comm.allreduce(&mut failed, Predefined::Max)?;
    match (outcome?, failed) {
        (value, [..0]) => Ok(value),
        (_, [rank]) => Err(Error::new(Class::NoMem, format!("rank {rank} cannot get memory for the window"))),
    }
}

fn unshared() -> Error {
    Error::new(Class::NoMem, "cannot get shared memory for the window")
}

/// The constructors are collective. `unit` is the number of bytes that a displacement to this rank counts in.
impl Window {
    /// # Safety
    /// The memory stays valid until the window is freed, and the program touches it only as epochs allow.
    pub unsafe fn create(comm: &Comm, base: *mut u8, len: usize, unit: usize) -> Result<Self> {
        let own = Ok((Segment { base, len, unit }, offset_of(base, len), comm.rank()));
        Self::open(Allocations(comm, Vec::new()), Flavour::Created, own)
    }

    pub fn allocate(comm: &Comm, len: usize, unit: usize) -> Result<Self> {
        Self::allocate_apart(comm, len, unit, Flavour::Allocated)
    }

    /// Every rank can load and store every other's memory. If `adjacent`, each part follows the last.
    pub fn allocate_shared(comm: &Comm, len: usize, unit: usize, adjacent: bool) -> Result<Self> {
        comm.require_intra()?;
        if !(0..comm.size()).all(|member| is_near(comm, member)) {
            let text = "the communicator's ranks do not all share memory; split it with MPI_COMM_TYPE_SHARED";
            return Err(Error::new(Class::RmaShared, text));
        }
        let mut wishes = vec![0; 2 * comm.size()];
        comm.allgather(&[len as u64, adjacent.into()], &mut wishes)?;
        if comm.size() == 1 || wishes.chunks(2).all(|wish| wish[1] == 0) {
            return Self::allocate_apart(comm, len, unit, Flavour::Shared);
        }
        let before =
            |end: usize| wishes[..2 * end].iter().step_by(2).fold(0, |sum, &len| len.saturating_add(sum));
        let (start, total) = (before(comm.rank()), before(comm.size()) as usize);
        let mut allocations = Allocations(comm, Vec::new());
        let whole = (comm.rank() == 0).then(|| allocations.take(total)).transpose();
        let whole = agree(comm, whole)?;
        let mut offset = [whole.map_or(NOWHERE, |(_, offset)| offset)];
        comm.broadcast(&mut offset, 0)?;
        let map = || comm.engine().lock().map_shared(comm.group().world_rank(0), offset[0], total);
        let whole = whole.map(|(memory, _)| memory).or_else(map).filter(|_| offset != [NOWHERE]);
        let own = whole.ok_or_else(unshared).map(|whole| {
            (Segment { base: whole.as_ptr().wrapping_add(start as usize), len, unit }, offset[0] + start, 0)
        });
        Self::open(allocations, Flavour::Shared, own)
    }

    /// A window with no memory until [`Window::attach`].
    pub fn dynamic(comm: &Comm) -> Result<Self> {
        let everywhere = Segment { base: null_mut(), len: isize::MAX as usize, unit: 1 };
        Self::open(Allocations(comm, Vec::new()), Flavour::Dynamic, Ok((everywhere, NOWHERE, comm.rank())))
    }

    fn allocate_apart(comm: &Comm, len: usize, unit: usize, flavour: Flavour) -> Result<Self> {
        let mut allocations = Allocations(comm, Vec::new());
        if len == 0 {
            // As in MPICH, where programs test for it.
            let nothing = Segment { base: null_mut(), len, unit };
            return Self::open(allocations, flavour, Ok((nothing, NOWHERE, comm.rank())));
        }
        let own = allocations.take(len).and_then(|(memory, offset)| {
            if flavour == Flavour::Shared && offset == NOWHERE && comm.size() > 1 {
                return Err(unshared());
            }
            Ok((Segment { base: memory.as_ptr(), len, unit }, offset, comm.rank()))
        });
        Self::open(allocations, flavour, own)
    }

    /// `own` is this rank's memory, its offset, and its owner.
    fn open(
        mut allocations: Allocations,
        flavour: Flavour,
        own: Result<(Segment, u64, usize)>,
    ) -> Result<Self> {
        allocations.0.require_intra()?;
        let comm = allocations.0.duplicate()?;
        let (me, members) = (comm.rank(), comm.size());
        let own = own.and_then(|(segment, memory, owner)| {
            let (block, control) = allocations.take(Control::size(members))?;
            if control == NOWHERE && (0..members).any(|member| member != me && is_near(&comm, member)) {
                return Err(unshared());
            }
            let (len, unit, owner) = (segment.len as u64, segment.unit as u64, owner as u64);
            // SAFETY: the block is that long, aligned to a line, and the window's until it is freed.
            let block = unsafe {
                block.write_bytes(0, Control::size(members));
                Control::at(block, members)
            };
            Ok((segment, block, Card { len, unit, memory, owner, control }))
        });
        let (segment, control, card) = agree(&comm, own)?;
        let mut cards = vec![Card::zeroed(); members];
        comm.allgather::<u64>(bytemuck::cast_slice(&[card]), bytemuck::cast_slice_mut(&mut cards))?;

        let mut lane = comm.engine().lock();
        let mut map = |member, offset, len| {
            lane.map_shared(comm.group().world_rank(member), offset, len).ok_or_else(unshared)
        };
        let targets = cards.iter().enumerate().map(|(member, theirs)| {
            let (len, owner, near) = (theirs.len as usize, theirs.owner as usize, is_near(&comm, member));
            let base = match () {
                () if flavour == Flavour::Dynamic || !near => None,
                () if member == me => Some(segment.base),
                () if theirs.memory == NOWHERE => (len == 0).then(null_mut),
                () if owner == me => Some(segment.base.wrapping_add((theirs.memory - card.memory) as usize)),
                () => Some(map(owner, theirs.memory, len)?.as_ptr()),
            };
            let control = match () {
                () if member == me => Some(control),
                // SAFETY: its owner has zeroed it, and keeps it until the window is freed.
                () if near => Some(unsafe {
                    Control::at(map(member, theirs.control, Control::size(members))?, members)
                }),
                () => None,
            };
            let (mapped, base, grant) =
                (base.is_some(), base.unwrap_or(null_mut()), Shared::new(Grant::None));
            Ok(Target { base, len, unit: theirs.unit as isize, mapped, express: mapped, grant, control })
        });
        let targets = Result::<Box<[Target]>>::from_iter(targets);
        let memory = match flavour {
            Flavour::Dynamic => Memory::Attached(Default::default()),
            _ => Memory::Fixed { base: segment.base, len: segment.len },
        };
        let port = lane.windows().open(Home::new(&comm, memory, control));
        drop(lane);
        // This also keeps orders from arriving before the window is there.
        let targets = agree(&comm, targets).inspect_err(|_| comm.engine().lock().close_window(port))?;

        let nodes = Vec::from_iter(comm.group().world_ranks().map(|rank| comm.engine().node_of(rank)));
        let is_mappable = |card: &Card| card.memory != NOWHERE || card.len == 0;
        let on_one_node = nodes.iter().all(|&node| node == nodes[0]);
        let maps_all =
            on_one_node && flavour != Flavour::Dynamic && (members == 1 || cards.iter().all(is_mappable));
        let is_mapped_by_another = |member: usize| {
            is_mappable(&cards[member]) && nodes.iter().filter(|&&node| node == nodes[member]).count() > 1
        };
        Ok(Self {
            targets,
            blanket: Shared::new(Blanket::None),
            has_links: !maps_all,
            fences_by_order: !maps_all
                && members <= Self::MOST_FOR_DIRECT_FENCES
                && !(0..members).any(is_mapped_by_another),
            may_hold_locks: AtomicBool::new(false),
            calls_since_poll: AtomicU8::new(0),
            freed: AtomicBool::new(false),
            epochs: Default::default(),
            port,
            flavour,
            allocations: std::mem::take(&mut allocations.1),
            comm,
        })
    }

    /// Closes the window, once every rank has called this. After an error of class [`Class::RmaSync`]
    /// it is still open.
    ///
    /// # Safety
    /// Nothing uses the window, or memory that it allocated, once it is closed.
    pub unsafe fn free(&self) -> Result<()> {
        self.require_no_epoch("be freed")?;
        if self.freed.swap(true, Relaxed) {
            return Err(out_of_order("the window is freed already"));
        }
        let drained = self.drain_links();
        self.comm.barrier()?;
        self.comm.engine().lock().close_window(self.port);
        drop(Allocations(&self.comm, self.allocations.clone()));
        drained
    }

    /// The memory of `rank`, which is empty if this process cannot reach it by loads and stores.
    /// [`PROC_NULL`] stands for the first rank that has any.
    pub fn segment(&self, rank: i32) -> Result<Segment> {
        let first = || self.targets.iter().find(|target| target.len > 0).unwrap_or(&self.targets[0]);
        let target = if rank == PROC_NULL { first() } else { self.target(rank)? };
        Ok(Segment {
            base: target.base,
            len: if target.mapped { target.len } else { 0 },
            unit: target.unit as usize,
        })
    }

    /// For a shared window, whether each rank's memory follows the last's.
    pub fn is_adjacent(&self) -> Option<bool> {
        let follows = |pair: &[Target]| pair[0].base.wrapping_add(pair[0].len) == pair[1].base;
        (self.flavour == Flavour::Shared).then(|| self.targets.windows(2).all(follows))
    }

    /// Opens memory in a dynamic window.
    ///
    /// # Safety
    /// As for [`Window::create`], until it is detached.
    pub unsafe fn attach(&self, base: *mut u8, len: usize) -> Result<()> {
        self.comm.engine().lock().windows().home(self.port).memory.attach(base.expose_provenance(), len)
    }

    pub fn detach(&self, base: *const u8) -> Result<()> {
        self.comm.engine().lock().windows().home(self.port).memory.detach(base.addr())
    }
}

fn is_near(comm: &Comm, member: usize) -> bool {
    let engine = comm.engine();
    engine.node_of(comm.group().world_rank(member)) == engine.node_of(engine.rank())
}
