//! The loops that move data.
//!
//! Every kernel has one contract: the bytes that it is asked to move are valid on both sides, and the
//! processor has the instruction set that it was chosen for.

mod block;
#[cfg(target_arch = "x86_64")]
mod compress;
mod cursor;
mod fields;
#[cfg(target_arch = "x86_64")]
mod gather;
#[cfg(target_arch = "x86_64")]
mod masked;
mod shuffle;
mod transpose;
mod uneven;
mod window;

#[cfg(target_arch = "x86_64")]
pub(crate) use compress::Compressed;
pub(crate) use cursor::{Cursor, Offsets, PACK, Places, Stride, UNPACK};
pub(crate) use uneven::{for_each_cut, uneven_runs};

use crate::InstructionSet;
use crate::form::Form;
use block::Blocks;
use fields::Fields;
use transpose::Transposed;

/// Moves whole copies of one item.
#[repr(u8)]
pub(crate) enum Kernel<P> {
    Blocks(Blocks<P>),
    Fields(Box<Fields<P>>),
    #[cfg(target_arch = "x86_64")]
    Masked(Box<masked::Masked<P>>),
    Transposed(Box<Transposed>),
}

impl<P: Places> Kernel<P> {
    pub fn choose(places: P, item: &Form, set: InstructionSet) -> Option<Kernel<P>> {
        #[cfg(target_arch = "x86_64")]
        if set == InstructionSet::Avx512
            && let Some(masked) = masked::Masked::choose(item)
        {
            return Some(Kernel::Masked(Box::new(masked)));
        }
        if let Some(fields) = Fields::choose(places, item, set) {
            Some(Kernel::Fields(Box::new(fields)))
        } else if item.is_run() {
            Some(Kernel::Blocks(Blocks::new(item.size(), set)))
        } else {
            Some(Kernel::Transposed(Box::new(Transposed::choose(places.stride()?, item, set)?)))
        }
    }

    #[inline(always)]
    pub unsafe fn run<const PACKS: bool>(&self, at: Cursor, places: P, count: usize) {
        // SAFETY: the kernels' contract.
        unsafe {
            match self {
                Kernel::Blocks(blocks) => blocks.run::<PACKS>(at, places, count, blocks.length),
                Kernel::Fields(fields) => fields.run::<PACKS>(at, places, count),
                #[cfg(target_arch = "x86_64")]
                Kernel::Masked(masked) => masked.run::<PACKS>(at, places, count),
                Kernel::Transposed(columns) => columns.run::<PACKS>(at, count),
            }
        }
    }
}
