//! The commonest accesses: one run of a predefined type, in memory that is mapped here.
//!
//! Each does the whole operation, or nothing and returns `None`; the ordinary call then finds out why.

use weft_datatype::{Basic, Datatype};
use weft_reduce::Predefined;

use super::access::UPDATE_AT_ONCE;
use super::update::{compares, swap_if_equal};
use super::{Control, Window};
use crate::Buffer;

impl Window {
    /// Makes all the calls here decline, for a tool that must see every access.
    pub fn close_express(&mut self) {
        self.targets.iter_mut().for_each(|target| target.express = false);
    }

    #[inline(always)]
    pub fn put_now(&self, data: &Buffer, rank: i32, displacement: isize) -> Option<()> {
        data.copy_to(&self.mapped(rank, displacement, data.len())?.0);
        Some(())
    }

    #[inline(always)]
    pub fn get_now(&self, result: &Buffer, rank: i32, displacement: isize) -> Option<()> {
        self.mapped(rank, displacement, result.len())?.0.copy_to(result);
        Some(())
    }

    /// `operand` is whole elements with no gaps. `result` takes as much of the old value as it holds.
    #[inline(always)]
    pub fn accumulate_now(
        &self,
        operand: &Buffer,
        (operation, element): (Predefined, Basic),
        result: &Buffer,
        rank: i32,
        displacement: isize,
    ) -> Option<()> {
        let (from, len) = (operand.as_contiguous()?, operand.len());
        let (memory, control) = self.mapped(rank, displacement, len).filter(|_| len <= UPDATE_AT_ONCE)?;
        let (to, kernel) = (memory.as_contiguous()?, weft_reduce::kernel(operation, element)?);
        let size = Datatype::basic(element).size();
        let count = if len == size { 1 } else { len / size };
        control?.exclusively(
            #[inline(always)]
            || {
                memory.copy_to(result);
                if operation != Predefined::NoOp {
                    // SAFETY: both are runs of at least `count` elements, and MPI forbids them to overlap.
                    unsafe { kernel(to, from, to, count) };
                }
            },
        );
        Some(())
    }

    /// The buffers are the new value, the expected one and the result, each one `element`.
    #[inline(always)]
    pub fn compare_and_swap_now(
        &self,
        [new, expected, result]: [&Buffer; 3],
        element: Basic,
        rank: i32,
        displacement: isize,
    ) -> Option<()> {
        let (memory, control) = self.mapped(rank, displacement, new.len()).filter(|_| compares(element))?;
        control?.exclusively(
            #[inline(always)]
            || swap_if_equal(new, expected, &memory, result),
        );
        Some(())
    }

    #[inline(always)]
    fn mapped(&self, rank: i32, displacement: isize, len: usize) -> Option<(Buffer, Option<Control>)> {
        let target =
            self.targets.get(rank as u32 as usize).filter(|target| target.express && self.admits(target))?;
        let offset = displacement.checked_mul(target.unit)? as usize;
        // SAFETY: the bytes lie inside the target's memory, which is mapped until the window is freed.
        (offset <= target.len.checked_sub(len)?)
            .then(|| (unsafe { Buffer::bytes(target.base.wrapping_add(offset), len) }, target.control))
    }
}
