//! Access to windows, and their epochs.

use crate::data::Side;
use crate::failure::Outcome;
use crate::{Abi, Arg, Calls, requests};
use weft::{Buffer, Class, Group, LockKind, Operation, Place, Predefined, Window};

type Address = Arg<*mut u8>;

/// An operation's two forms: one that an epoch completes, and one with a request.
macro_rules! operations {
    ($($plain:ident $requested:ident($($name:ident: $type:ty),*; $($after:ident)?) => $operation:expr;)*) => {$(
        #[inline(always)]
        pub fn $plain($($name: $type,)* place: Place, $($after: Arg<i32>,)? window: &Window) -> Outcome {
            Ok(window.perform($operation, place)?)
        }

        #[inline(always)]
        pub fn $requested($($name: $type,)* place: Place, $($after: Arg<i32>,)? window: &Window) -> Outcome<i32> {
            Ok(requests::handle(window.request($operation, place)?))
        }
    )*};
}

impl<A: Abi> Calls<A> {
    operations! {
        put rput(data: Buffer;) => Operation::Put(&data);
        get rget(data: Buffer;) => Operation::Get(&data);
        accumulate raccumulate(data: Buffer; op) => Operation::Accumulate(&data, Self::accumulation(op)?);
        get_accumulate rget_accumulate(data: Side<A>, result: Buffer; op) => Operation::Fetch {
            operand: &Self::operand(&data, op)?,
            operation: Self::accumulation(op)?,
            result: &result,
        };
    }

    #[inline(always)]
    pub fn fetch_and_op(
        data: Address,
        result: Address,
        datatype: Arg<i32>,
        rank: i32,
        displacement: isize,
        op: Arg<i32>,
        window: &Window,
    ) -> Outcome {
        let (data, result) = (Self::one(data, datatype), Self::one(result, datatype).buffer()?);
        Self::get_accumulate(data, result, Self::one_at(rank, displacement, datatype)?, op, window)
    }

    #[inline(always)]
    pub fn compare_and_swap(
        new: Address,
        expected: Address,
        result: Address,
        datatype: Arg<i32>,
        rank: i32,
        displacement: isize,
        window: &Window,
    ) -> Outcome {
        let (new, expected) = (Self::one(new, datatype).buffer()?, Self::one(expected, datatype).buffer()?);
        let (result, place) =
            (Self::one(result, datatype).buffer()?, Self::one_at(rank, displacement, datatype)?);
        Ok(window.compare_and_swap(&new, &expected, &result, place)?)
    }

    #[inline(always)]
    fn one(address: Address, datatype: Arg<i32>) -> Side<A> {
        // SAFETY: in the calls that take one element, each address leads to one.
        unsafe { Side::new(address, address.with(1), datatype) }
    }

    #[inline(always)]
    fn one_at(rank: i32, displacement: isize, datatype: Arg<i32>) -> Outcome<Place<'static>> {
        Ok(Place { rank, displacement, count: 1, datatype: crate::datatypes::committed::<A>(datatype)? })
    }

    /// With `MPI_NO_OP`, the origin's arguments may be anything.
    #[inline(always)]
    fn operand(data: &Side<A>, op: Arg<i32>) -> Outcome<Buffer> {
        if op.value == A::NO_OP { Ok(Buffer::EMPTY) } else { data.buffer() }
    }

    #[inline(always)]
    fn accumulation(op: Arg<i32>) -> Outcome<Predefined> {
        Self::predefined_op(op.value)
            .ok_or_else(|| op.refuse_handle(Class::Op, "only a predefined operation can accumulate"))
    }

    pub fn win_fence(assert: Arg<i32>, window: &Window) -> Outcome {
        let promises =
            promises(assert, A::MODE_NOSTORE | A::MODE_NOPUT | A::MODE_NOPRECEDE | A::MODE_NOSUCCEED)?;
        Ok(window.fence(promises & A::MODE_NOPRECEDE == 0, promises & A::MODE_NOSUCCEED == 0)?)
    }

    pub fn win_post(origins: &Group, assert: Arg<i32>, window: &Window) -> Outcome {
        promises(assert, A::MODE_NOCHECK | A::MODE_NOSTORE | A::MODE_NOPUT)?;
        Ok(window.post(origins)?)
    }

    pub fn win_start(targets: &Group, assert: Arg<i32>, window: &Window) -> Outcome {
        promises(assert, A::MODE_NOCHECK)?;
        Ok(window.start(targets)?)
    }

    pub fn win_complete(window: &Window) -> Outcome {
        Ok(window.complete()?)
    }

    pub fn win_wait(window: &Window) -> Outcome {
        Ok(window.wait()?)
    }

    pub fn win_test(window: &Window) -> Outcome<bool> {
        Ok(window.test()?)
    }

    #[inline(always)]
    pub fn win_lock(kind: Arg<i32>, rank: i32, assert: Arg<i32>, window: &Window) -> Outcome {
        let kind = match kind.value {
            value if value == A::LOCK_SHARED => LockKind::Shared,
            value if value == A::LOCK_EXCLUSIVE => LockKind::Exclusive,
            _ => return Err(kind.refuse(Class::Locktype, "it must be MPI_LOCK_SHARED or MPI_LOCK_EXCLUSIVE")),
        };
        Ok(window.lock(rank, kind, promises(assert, A::MODE_NOCHECK)? == 0)?)
    }

    #[inline(always)]
    pub fn win_unlock(rank: i32, window: &Window) -> Outcome {
        Ok(window.unlock(rank)?)
    }

    pub fn win_lock_all(assert: Arg<i32>, window: &Window) -> Outcome {
        Ok(window.lock_all(promises(assert, A::MODE_NOCHECK)? == 0)?)
    }

    pub fn win_unlock_all(window: &Window) -> Outcome {
        Ok(window.unlock_all()?)
    }

    #[inline(always)]
    pub fn win_flush(rank: i32, window: &Window) -> Outcome {
        Ok(window.flush(rank)?)
    }

    #[inline(always)]
    pub fn win_flush_local(rank: i32, window: &Window) -> Outcome {
        Ok(window.flush_local(rank)?)
    }

    pub fn win_flush_all(window: &Window) -> Outcome {
        Ok(window.flush_all()?)
    }

    pub fn win_flush_local_all(window: &Window) -> Outcome {
        Ok(window.flush_local_all()?)
    }

    pub fn win_sync(window: &Window) -> Outcome {
        window.sync();
        Ok(())
    }
}

#[inline(always)]
fn promises(assert: Arg<i32>, allowed: i32) -> Outcome<i32> {
    if assert.value & !allowed == 0 {
        return Ok(assert.value);
    }
    Err(assert.refuse(Class::Assert, "it has a bit that is no assertion of this call"))
}
