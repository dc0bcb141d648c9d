//! Reduction operations.

use crate::argument::{Int, Place};
use crate::data::Operands;
use crate::datatypes::{self, Derived};
use crate::failure::Outcome;
use crate::registry::{Object, object};
use crate::{Abi, Arg, Calls};
use weft::Op;
use weft_datatype::Datatype;
use weft_reduce::Predefined;

#[derive(Clone, Copy)]
struct UserOp {
    commutative: bool,
    function: usize,
    /// Calls `function` as it was declared, with the operands, their count and their datatype.
    call: unsafe fn(usize, *const u8, *mut u8, usize, i32),
    /// The most elements that one call can be told of.
    most: usize,
}

object!(UserOp, 6, Op, "operation");

unsafe fn call<A: Abi, I: Int>(
    function: usize,
    left: *const u8,
    right: *mut u8,
    count: usize,
    datatype: i32,
) {
    let Ok(mut count) = I::try_from(count as i64) else { unreachable!("a count is cut to fit") };
    // SAFETY: the program gave this address as a function of this type, and the caller vouches for the data.
    unsafe {
        let function: unsafe extern "C" fn(*const u8, *mut u8, *mut I, *mut A::Handle) =
            std::mem::transmute(function);
        function(left, right, &mut count, &mut A::from_int(datatype));
    }
}

impl<A: Abi> Calls<A> {
    pub fn op_create(function: usize, commutative: bool) -> Outcome<i32> {
        UserOp::add(|_| UserOp { commutative, function, call: call::<A, i32>, most: i32::MAX as usize })
    }

    pub fn op_create_c(function: usize, commutative: bool) -> Outcome<i32> {
        UserOp::add(|_| UserOp { commutative, function, call: call::<A, i64>, most: i64::MAX as usize })
    }

    pub fn op_free(op: Place<A>) -> Outcome {
        if Self::predefined_op(op.get().value).is_some() {
            return Err(UserOp::refuse_to_free(op.get()));
        }
        UserOp::free(op, A::OP_NULL)
    }

    pub fn op_commutative(op: Arg<i32>) -> Outcome<bool> {
        match Self::predefined_op(op.value) {
            Some(predefined) => Ok(predefined.is_commutative()),
            None => Ok(UserOp::get(op, A::OP_NULL)?.commutative),
        }
    }

    pub fn reduce_local(operands: Operands<A>) -> Outcome {
        let (datatype, op) = Self::operation(&operands)?;
        let (_, inout) = operands.buffers()?;
        Ok(weft::reduce_local(operands.send.buffer()?, inout.keep(), datatype, &op)?)
    }

    #[inline(always)]
    pub(crate) fn operation(operands: &Operands<A>) -> Outcome<(&'static Datatype, Op)> {
        let datatype = datatypes::get::<A>(operands.send.datatype)?;
        match Self::predefined_op(operands.op.value) {
            Some(predefined) => Ok((datatype, Op::predefined(predefined))),
            None => Ok((datatype, Self::user_op(operands.op, operands.send.datatype, datatype.extent())?)),
        }
    }

    /// The program's function is passed the datatype's handle, so that must outlive a nonblocking reduction.
    #[inline(never)]
    fn user_op(op: Arg<i32>, datatype: Arg<i32>, extent: isize) -> Outcome<Op> {
        let UserOp { commutative, function, call, most } = *UserOp::get(op, A::OP_NULL)?;
        let held =
            Derived::find(datatype.value).map(|_| Derived::hold(datatype, A::DATATYPE_NULL)).transpose()?;
        Ok(Op::user(commutative, move |left, right, count| {
            let _keeps = &held;
            for done in (0..count).step_by(most) {
                let offset = done as isize * extent;
                let (left, right) = (left.wrapping_offset(offset), right.wrapping_offset(offset));
                // SAFETY: the engine passes two arrays of `count` elements.
                unsafe { call(function, left, right, most.min(count - done), datatype.value) };
            }
        }))
    }

    #[inline(always)]
    pub(crate) fn predefined_op(op: i32) -> Option<Predefined> {
        use Predefined::*;
        let all = const {
            &[
                (A::SUM, Sum),
                (A::MAX, Max),
                (A::MIN, Min),
                (A::PROD, Prod),
                (A::LAND, Land),
                (A::LOR, Lor),
                (A::LXOR, Lxor),
                (A::BAND, Band),
                (A::BOR, Bor),
                (A::BXOR, Bxor),
                (A::MINLOC, Minloc),
                (A::MAXLOC, Maxloc),
                (A::REPLACE, Replace),
                (A::NO_OP, NoOp),
            ]
        };
        all.iter().find(|(handle, _)| *handle == op).map(|&(_, predefined)| predefined)
    }
}
