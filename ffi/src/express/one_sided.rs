//! Access to a mapped window, where origin and target are described alike.

use super::Express;
use crate::data::plain_buffer;
use crate::registry::Object;
use crate::window::Win;
use crate::{Abi, Calls, datatypes};
use std::ffi::c_int;
use weft::datatype::Basic;
use weft::{Buffer, Predefined, Window};

#[inline(always)]
fn window<A: Abi>(win: A::Handle) -> Option<&'static Window> {
    Win::find(A::to_int(win)).map(|win| &win.window)
}

/// # Safety
/// As for `plain_buffer`.
#[inline(always)]
unsafe fn alike<A: Abi>(base: *mut u8, counts: [i64; 2], datatypes: [A::Handle; 2]) -> Option<Buffer> {
    let [datatype, target_datatype] = datatypes.map(A::to_int);
    (counts[0] == counts[1] && datatype == target_datatype).then_some(())?;
    // SAFETY: the caller's promise.
    unsafe { plain_buffer::<A>(base, counts[0], datatype) }
}

#[inline(always)]
fn update<A: Abi>(op: A::Handle, datatype: A::Handle) -> Option<(Predefined, Basic)> {
    Calls::<A>::predefined_op(A::to_int(op)).zip(datatypes::basic::<A>(A::to_int(datatype)))
}

#[expect(clippy::missing_safety_doc, reason = "each asks what MPI asks of its caller")]
impl<A: Abi, const TINY: bool> Express<A, TINY> {
    #[inline(always)]
    pub unsafe fn put(
        base: *mut u8,
        count: impl Into<i64>,
        datatype: A::Handle,
        rank: c_int,
        displacement: i64,
        target_count: impl Into<i64>,
        target_datatype: A::Handle,
        win: A::Handle,
    ) -> Option<()> {
        // SAFETY: the caller's promise.
        let data =
            unsafe { alike::<A>(base, [count.into(), target_count.into()], [datatype, target_datatype]) }?;
        window::<A>(win)?.put_now(&data, rank, displacement as isize)
    }

    #[inline(always)]
    pub unsafe fn get(
        base: *mut u8,
        count: impl Into<i64>,
        datatype: A::Handle,
        rank: c_int,
        displacement: i64,
        target_count: impl Into<i64>,
        target_datatype: A::Handle,
        win: A::Handle,
    ) -> Option<()> {
        // SAFETY: the caller's promise.
        let data =
            unsafe { alike::<A>(base, [count.into(), target_count.into()], [datatype, target_datatype]) }?;
        window::<A>(win)?.get_now(&data, rank, displacement as isize)
    }

    #[inline(always)]
    pub unsafe fn accumulate(
        base: *mut u8,
        count: impl Into<i64>,
        datatype: A::Handle,
        rank: c_int,
        displacement: i64,
        target_count: impl Into<i64>,
        target_datatype: A::Handle,
        op: A::Handle,
        win: A::Handle,
    ) -> Option<()> {
        // SAFETY: the caller's promise.
        let data =
            unsafe { alike::<A>(base, [count.into(), target_count.into()], [datatype, target_datatype]) }?;
        window::<A>(win)?.accumulate_now(
            &data,
            update::<A>(op, datatype)?,
            &Buffer::EMPTY,
            rank,
            displacement as isize,
        )
    }

    #[inline(always)]
    pub unsafe fn fetch_and_op(
        base: *mut u8,
        result: *mut u8,
        datatype: A::Handle,
        rank: c_int,
        displacement: i64,
        op: A::Handle,
        win: A::Handle,
    ) -> Option<()> {
        // SAFETY: the caller's promise.
        let one = |base| unsafe { plain_buffer::<A>(base, 1, A::to_int(datatype)) };
        // With MPI_NO_OP the operand may be anything, and is not read.
        let (update, data) =
            (update::<A>(op, datatype)?, if A::to_int(op) == A::NO_OP { result } else { base });
        window::<A>(win)?.accumulate_now(&one(data)?, update, &one(result)?, rank, displacement as isize)
    }

    #[inline(always)]
    pub unsafe fn compare_and_swap(
        new: *mut u8,
        expected: *mut u8,
        result: *mut u8,
        datatype: A::Handle,
        rank: c_int,
        displacement: i64,
        win: A::Handle,
    ) -> Option<()> {
        // SAFETY: the caller's promise.
        let one = |base| unsafe { plain_buffer::<A>(base, 1, A::to_int(datatype)) };
        let element = datatypes::basic::<A>(A::to_int(datatype))?;
        window::<A>(win)?.compare_and_swap_now(
            [&one(new)?, &one(expected)?, &one(result)?],
            element,
            rank,
            displacement as isize,
        )
    }
}
