//! The arguments that describe data: an address, with counts and datatypes.

use crate::abi::Abi;
use crate::argument::{Arg, Handles, Numbers};
use crate::datatypes::{self, Derived};
use crate::failure::{Failure, Outcome};
use crate::registry::Object;
use crate::section;
use std::marker::PhantomData;
use weft::{Buffer, Class, Loan};
use weft_datatype::Datatype;

/// Elements at an address, not checked yet.
pub struct Side<A> {
    pub(crate) base: Arg<*mut u8>,
    pub(crate) count: Arg<i64>,
    pub(crate) datatype: Arg<i32>,
    abi: PhantomData<A>,
}

/// Elements at an address, checked.
#[derive(Clone, Copy)]
pub(crate) struct Elements {
    pub(crate) base: *mut u8,
    pub(crate) count: usize,
    pub(crate) datatype: &'static Datatype,
    pub(crate) bytes: usize,
}

impl<A: Abi> Side<A> {
    /// # Safety
    /// If the arguments pass their checks, they describe memory that the call may use.
    #[inline(always)]
    pub(crate) unsafe fn new(base: Arg<*mut u8>, count: Arg<i64>, datatype: Arg<i32>) -> Self {
        Side { base, count, datatype, abi: PhantomData }
    }

    #[inline(always)]
    pub(crate) fn is_in_place(&self) -> bool {
        is_in_place::<A>(self.base)
    }

    #[inline(always)]
    pub(crate) fn elements(&self) -> Outcome<Elements> {
        let count = self.count.natural(Class::Count)?;
        let datatype = datatypes::of_elements::<A>(self.datatype, count)?;
        let Some(bytes) = count.checked_mul(datatype.size()).filter(|&bytes| bytes <= isize::MAX as usize)
        else {
            return Err(self.count.refuse(Class::Count, "the size of so many elements overflows"));
        };
        // With MPI_BOTTOM, which is null, the datatype holds the address.
        let is_null = || self.base.value.is_null() && datatype.true_lower_bound() == 0;
        let elements = Elements { base: self.base.value, count, datatype, bytes };
        if !is_ordinary(self.base.value) && bytes > 0 {
            if self.is_in_place() || is_null() {
                return Err(refuse_base(self.base));
            } else if section::is_imagined(self.base.value) {
                return section::locate(self.base, elements);
            }
        }
        Ok(elements)
    }

    #[inline(always)]
    pub(crate) fn buffer(&self) -> Outcome<Buffer> {
        // SAFETY: the promise made to `new`.
        match unsafe { plain_buffer::<A>(self.base.value, self.count.value, self.datatype.value) } {
            Some(buffer) => Ok(buffer),
            None => any_buffer::<A>(self.base, self.count, self.datatype),
        }
    }

    /// For a call that does not need the datatype kept for it.
    #[inline(always)]
    pub(crate) fn loan(&self) -> Outcome<Loan> {
        // SAFETY: the promise made to `new`.
        if let Some(loan) = unsafe { plain_loan::<A>(self.base.value, self.count.value, self.datatype.value) }
        {
            return Ok(loan);
        }
        let Elements { base, count, datatype, .. } = any_elements::<A>(self.base, self.count, self.datatype)?;
        // SAFETY: as above.
        Ok(unsafe { Loan::typed(base, count, datatype) }?)
    }

    /// Such as "3 MPI_INT".
    pub(crate) fn describe(&self) -> Option<String> {
        let datatype = datatypes::get::<A>(self.datatype).ok()?.named();
        Some(format!("{} {}", self.count.value, datatype.map_or("of a derived type", |basic| basic.name())))
    }

    /// As many times the elements: one block for each of `blocks` ranks.
    #[inline(always)]
    pub(crate) fn times(&self, blocks: usize) -> Outcome<Self> {
        let all = (self.count.natural(Class::Count)? as i64).checked_mul(blocks as i64);
        let all = all.ok_or_else(|| self.count.refuse(Class::Count, "so many for each rank overflow"))?;
        Ok(Side { count: self.count.with(all), ..*self })
    }

    /// `None` for `MPI_IN_PLACE`.
    #[inline(always)]
    pub(crate) fn unless_in_place(&self) -> Outcome<Option<Loan>> {
        if self.is_in_place() { Ok(None) } else { self.loan().map(Some) }
    }
}

/// The buffer, if its type is predefined and without gaps and nothing about it needs a closer look.
///
/// # Safety
/// As for `Side::new`.
#[inline(always)]
pub(crate) unsafe fn plain_buffer<A: Abi>(base: *mut u8, count: i64, datatype: i32) -> Option<Buffer> {
    // SAFETY: the caller's promise.
    unsafe { plain_loan::<A>(base, count, datatype) }.map(Loan::keep)
}

#[inline(always)]
pub(crate) unsafe fn plain_loan<A: Abi>(base: *mut u8, count: i64, datatype: i32) -> Option<Loan> {
    /// So few elements of a predefined type cannot overflow.
    const FEW: u64 = 1 << 55;
    let size = datatypes::gapless_size::<A>(datatype)?;
    // SAFETY: the caller's promise.
    ((count as u64) < FEW && (is_ordinary(base) || count == 0))
        .then(|| unsafe { Loan::bytes(base, count as usize * size) })
}

/// Like [`plain_buffer`], but a committed derived type will do too.
///
/// # Safety
/// As for `Side::new`.
#[inline(always)]
pub(crate) unsafe fn ordinary_loan<A: Abi>(base: *mut u8, count: i64, datatype: i32) -> Option<Loan> {
    // SAFETY: the caller's promise.
    unsafe {
        if let Some(loan) = plain_loan::<A>(base, count, datatype) {
            return Some(loan);
        }
        let derived = Derived::find(datatype).filter(|_| is_ordinary(base))?;
        Loan::typed(base, count.try_into().ok()?, &derived.datatype).ok()
    }
}

#[inline(never)]
fn any_buffer<A: Abi>(base: Arg<*mut u8>, count: Arg<i64>, datatype: Arg<i32>) -> Outcome<Buffer> {
    let Elements { base, count, datatype, .. } =
        Side::<A> { base, count, datatype, abi: PhantomData }.elements()?;
    // SAFETY: the promise made to `Side::new`.
    Ok(unsafe { Buffer::typed(base, count, datatype) }?)
}

#[inline(never)]
fn any_elements<A: Abi>(base: Arg<*mut u8>, count: Arg<i64>, datatype: Arg<i32>) -> Outcome<Elements> {
    Side::<A> { base, count, datatype, abi: PhantomData }.elements()
}

/// Neither null nor, in any ABI, a special value.
#[inline(always)]
fn is_ordinary(base: *mut u8) -> bool {
    base.addr().cast_signed() > 1
}

#[inline(always)]
pub(crate) fn is_in_place<A: Abi>(base: Arg<*mut u8>) -> bool {
    base.value.addr() == A::IN_PLACE as usize
}

#[cold]
fn refuse_base(base: Arg<*mut u8>) -> Failure {
    if base.value.is_null() {
        base.with("NULL").refuse(Class::Buffer, "there is data to move")
    } else {
        base.with("MPI_IN_PLACE").refuse(Class::Buffer, "that has no meaning here")
    }
}

#[cold]
pub(crate) fn refuse_alias(base: Arg<*mut u8>) -> Failure {
    base.with("in the call's other buffer")
        .refuse(Class::Buffer, "they must differ; a collective takes MPI_IN_PLACE for that")
}

/// One block of elements for each peer, not checked yet.
pub struct Blocks<A: Abi> {
    pub(crate) base: Arg<*mut u8>,
    pub(crate) counts: Numbers,
    pub(crate) displacements: Numbers,
    pub(crate) types: BlockTypes<A>,
}

pub(crate) enum BlockTypes<A: Abi> {
    /// Displacements are in extents of this type.
    Same(Arg<i32>),
    /// Displacements are in bytes.
    Each(Handles<A>),
}

/// Room for blocks, which is lent to [`Blocks::buffers`] because moving it would cost more than filling it.
pub(crate) type List = smallvec::SmallVec<[Loan; 16]>;

impl<A: Abi> Blocks<A> {
    #[inline(always)]
    pub(crate) fn buffers<'a>(&self, peers: usize, buffers: &'a mut List) -> Outcome<&'a [Loan]> {
        self.counts.expect(peers)?;
        self.displacements.expect(peers)?;
        if peers > 0 && is_in_place::<A>(self.base) {
            return Err(refuse_base(self.base));
        }
        let unit = match &self.types {
            BlockTypes::Same(datatype) => datatypes::get::<A>(*datatype)?.extent() as i64,
            BlockTypes::Each(datatypes) => datatypes.expect(peers).map(|()| 1)?,
        };
        for peer in 0..peers {
            buffers.push(self.buffer(peer, unit)?);
        }
        Ok(buffers)
    }

    /// Whether the very same arguments describe both.
    #[inline(always)]
    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        let same_types = || match (&self.types, &other.types) {
            (BlockTypes::Same(own), BlockTypes::Same(other)) => own.value == other.value,
            (BlockTypes::Each(own), BlockTypes::Each(other)) => own.0.value == other.0.value,
            _ => false,
        };
        let arrays = |it: &Self| [it.base.value, it.counts.start.value, it.displacements.start.value];
        arrays(self) == arrays(other) && same_types()
    }

    /// `None` for `MPI_IN_PLACE`.
    #[inline(always)]
    pub(crate) fn unless_in_place<'a>(
        &self,
        peers: usize,
        list: &'a mut List,
    ) -> Outcome<Option<&'a [Loan]>> {
        if is_in_place::<A>(self.base) { Ok(None) } else { self.buffers(peers, list).map(Some) }
    }

    #[inline(always)]
    fn buffer(&self, peer: usize, unit: i64) -> Outcome<Loan> {
        let (count, displacement) = (self.counts.count(peer)? as i64, self.displacements.get(peer));
        if count == 0 {
            // Programs leave the rest of an empty block's description unset.
            return Ok(Loan::EMPTY);
        }
        let overflow =
            || self.displacements.start.refuse_element(peer, &displacement, Class::Arg, "it overflows");
        let offset = displacement.checked_mul(unit).ok_or_else(overflow)?;
        let datatype = match &self.types {
            BlockTypes::Same(datatype) => *datatype,
            BlockTypes::Each(datatypes) => datatypes.get(peer),
        };
        let base = self.base.with(self.base.value.wrapping_offset(offset as isize));
        Side::<A> { base, count: self.counts.start.with(count), datatype, abi: PhantomData }.loan()
    }
}

/// The arguments of a reduction, not checked yet.
pub struct Operands<A> {
    pub(crate) send: Side<A>,
    pub(crate) receive: Side<A>,
    pub(crate) op: Arg<i32>,
}

impl<A: Abi> Operands<A> {
    /// # Safety
    /// As for `Side::new`.
    #[inline(always)]
    pub(crate) unsafe fn new(
        [send, receive]: [Arg<*mut u8>; 2],
        count: Arg<i64>,
        datatype: Arg<i32>,
        op: Arg<i32>,
    ) -> Self {
        let side = |base| Side { base, count, datatype, abi: PhantomData };
        Operands { send: side(send), receive: side(receive), op }
    }

    /// The side that holds the input.
    #[inline(always)]
    pub(crate) fn whole_input(&mut self) -> &mut Side<A> {
        if self.send.is_in_place() { &mut self.receive } else { &mut self.send }
    }

    /// The send buffer, `None` for `MPI_IN_PLACE`, and the receive buffer, which must be another.
    #[inline(always)]
    pub(crate) fn buffers(&self) -> Outcome<(Option<Loan>, Loan)> {
        let (send, receive) = (self.send.unless_in_place()?, self.receive.loan()?);
        if self.is_aliased() && !receive.is_empty() && send.is_some() {
            return Err(refuse_alias(self.send.base));
        }
        Ok((send, receive))
    }

    #[inline(always)]
    pub(crate) fn is_aliased(&self) -> bool {
        self.send.base.value == self.receive.base.value
    }
}
