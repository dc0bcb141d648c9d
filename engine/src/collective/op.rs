//! Reduction operations, and how they apply to packed bytes.

use std::cell::Cell;
use std::ptr::NonNull;
use std::sync::Arc;

use weft_datatype::{Datatype, Unowned};
use weft_reduce::{Kernel, Predefined};

use crate::{Buffer, Class, Error, Result};

/// How many bytes are laid out in their datatype's own form at once.
const BATCH_BYTES: usize = 32 << 10;

/// How a reduction combines two elements. It must be associative.
#[derive(Clone)]
pub struct Op(Kind);

#[derive(Clone)]
enum Kind {
    Predefined(Predefined),
    User(Arc<User>),
}

struct User {
    commutative: bool,
    function: Box<dyn Fn(*const u8, *mut u8, usize) + Send + Sync>,
}

impl Op {
    pub const SUM: Self = Self::predefined(Predefined::Sum);
    pub const PRODUCT: Self = Self::predefined(Predefined::Prod);
    pub const MIN: Self = Self::predefined(Predefined::Min);
    pub const MAX: Self = Self::predefined(Predefined::Max);

    pub const fn predefined(operation: Predefined) -> Self {
        Self(Kind::Predefined(operation))
    }

    /// `function(left, right, count)` sets `right[i] = left[i] op right[i]`, for elements laid out as the
    /// reduction's datatype says. It runs on a thread of the program, with no lock held.
    pub fn user(
        commutative: bool,
        function: impl Fn(*const u8, *mut u8, usize) + Send + Sync + 'static,
    ) -> Self {
        Self(Kind::User(Arc::new(User { commutative, function: Box::new(function) })))
    }

    /// All that two ranks can compare of it.
    pub(super) fn describe(&self) -> String {
        match &self.0 {
            Kind::Predefined(operation) => operation.name().into(),
            Kind::User(user) if user.commutative => "a commutative function of the program's".into(),
            Kind::User(_) => "a function of the program's that is not commutative".into(),
        }
    }

    #[inline]
    pub fn is_commutative(&self) -> bool {
        match &self.0 {
            Kind::Predefined(operation) => operation.is_commutative(),
            Kind::User(user) => user.commutative,
        }
    }
}

impl From<Predefined> for Op {
    fn from(operation: Predefined) -> Self {
        Self::predefined(operation)
    }
}

/// Sets `inout = input op inout`.
pub fn reduce_local(input: Buffer, inout: Buffer, datatype: &Datatype, op: &Op) -> Result<()> {
    // SAFETY: both outlive it.
    let reducer = unsafe { Reducer::new(op, datatype) }?;
    if input.len() != inout.len() || !input.len().is_multiple_of(reducer.unit) {
        return Err(Error::new(Class::Count, "the two buffers do not hold the same number of elements"));
    }
    reducer.apply(&input, &inout, &inout)
}

/// An operation bound to a datatype.
#[derive(Clone, Copy)]
pub struct Reducer {
    function: Function,
    /// What the function takes arrays of.
    element: Unowned,
    /// An element's packed size, or 1 if it is empty.
    pub unit: usize,
}

#[derive(Clone, Copy)]
enum Function {
    Kernel(Kernel),
    User(NonNull<User>),
}

// SAFETY: the pointer stands for a `&User`.
unsafe impl Send for Function {}
// SAFETY: as above.
unsafe impl Sync for Function {}

impl Reducer {
    /// # Safety
    /// The operation and the datatype, or clones of them, outlive every use of the result.
    #[inline(always)]
    pub unsafe fn new(op: &Op, datatype: &Datatype) -> Result<Self> {
        let (function, element) = match &op.0 {
            Kind::User(user) => (Function::User(NonNull::from(&**user)), datatype),
            &Kind::Predefined(operation) => {
                let basic = datatype.named().or_else(|| datatype.uniform());
                let accumulates = matches!(operation, Predefined::Replace | Predefined::NoOp);
                match basic.and_then(|basic| Some((weft_reduce::kernel(operation, basic)?, basic))) {
                    Some((kernel, basic)) if !accumulates => {
                        (Function::Kernel(kernel), Datatype::basic(basic))
                    }
                    _ => return Err(undefined(operation, datatype)),
                }
            }
        };
        // SAFETY: promised by the caller.
        Ok(Self { function, unit: element.size().max(1), element: unsafe { element.unowned() } })
    }

    /// The datatype that it depends on, unless that lasts for ever.
    pub fn derived(&self) -> Option<&Datatype> {
        self.element.named().is_none().then_some(&self.element)
    }

    #[inline]
    pub fn is_users(&self) -> bool {
        matches!(self.function, Function::User(_))
    }

    /// The kernel, if one can run straight on up to `len` packed bytes.
    #[inline(always)]
    pub fn kernel_for(&self, len: usize) -> Option<Kernel> {
        let Function::Kernel(kernel) = self.function else { return None };
        (self.element.contiguous(if len <= self.unit { 1 } else { usize::MAX }) == Some(0)).then_some(kernel)
    }

    /// Sets `out = left op right`, whatever their layouts. `out` is one of the two or overlaps neither.
    pub fn apply(&self, left: &Buffer, right: &Buffer, out: &Buffer) -> Result<()> {
        let batch = (BATCH_BYTES / self.unit.max(self.element.extent().unsigned_abs())).max(1) * self.unit;
        let mut stages = STAGES.take();
        for start in (0..out.len()).step_by(batch) {
            let len = batch.min(out.len() - start);
            let [left, right, out] = [left, right, out].map(|buffer| buffer.slice(start, len));
            self.apply_to_batch(&left, &right, &out, &mut stages)?;
        }
        if stages.iter().all(|stage| size_of_val(&stage[..]) <= 4 * BATCH_BYTES) {
            STAGES.set(stages);
        }
        Ok(())
    }

    fn apply_to_batch(&self, left: &Buffer, right: &Buffer, out: &Buffer, stages: &mut Stages) -> Result<()> {
        let count = out.len() / self.unit;
        let dense = self.element.contiguous(count) == Some(0);
        let [left_at, right_at, out_at] =
            [left, right, out].map(|buffer| buffer.as_contiguous().filter(|_| dense));
        let left_at = match left_at {
            Some(at) => at,
            None => self.stage(left, &mut stages[0])?.0,
        };
        let (inout, staged) = match out_at.filter(|&at| at != left_at) {
            Some(at) if right_at == Some(at) => (at, None),
            Some(at) => {
                right.copy_to(out);
                (at, None)
            }
            None => self.stage(right, &mut stages[1]).map(|(at, staged)| (at, Some(staged)))?,
        };
        match &self.function {
            // SAFETY: both arrays hold `count` elements, and they do not overlap.
            Function::Kernel(kernel) => unsafe { kernel(left_at, inout, inout, count) },
            // SAFETY: the reducer's maker keeps it alive.
            Function::User(user) => (unsafe { user.as_ref() }.function)(left_at, inout, count),
        }
        staged.inspect(|staged| staged.copy_to(out));
        Ok(())
    }

    /// Lays `from` out in `stage` as an array of elements.
    fn stage(&self, from: &Buffer, stage: &mut Vec<Line>) -> Result<(*mut u8, Buffer)> {
        let count = from.len() / self.unit;
        let span = self.element.span(count)?;
        // Room for the last element's padding too, which a function that assigns whole structs writes.
        let bounds =
            self.element.lower_bound()..self.element.lower_bound() + self.element.extent() * count as isize;
        let padded =
            bounds.len() <= 2 * span.len() + 64 && bounds.start <= span.start && span.end <= bounds.end;
        let span = if padded { bounds } else { span };
        let start = span.start & !(size_of::<Line>() as isize - 1);
        let base = grow(stage, span.end.abs_diff(start))?.wrapping_offset(-start);
        // SAFETY: the stage covers the elements' span, and outlives the batch.
        let staged = unsafe { Buffer::typed(base, count, &self.element) }?;
        from.copy_to(&staged);
        Ok((base, staged))
    }
}

#[cold]
fn undefined(operation: Predefined, datatype: &Datatype) -> Error {
    let why = match (operation, datatype.uniform()) {
        (Predefined::Replace | Predefined::NoOp, _) => "is only for one-sided accumulation".into(),
        (_, Some(basic)) => format!("is not defined for {}", basic.name()),
        (_, None) => "needs a datatype that is made of one predefined type".into(),
    };
    Error::new(Class::Op, format!("{} {why}", operation.name()))
}

#[derive(Clone, Copy)]
#[repr(align(64))]
pub struct Line(#[expect(dead_code, reason = "used through pointers")] [u8; 64]);

type Stages = [Vec<Line>; 2];

thread_local! {
    static STAGES: Cell<Stages> = Cell::default();
}

/// Makes `memory` at least `len` bytes long, without keeping its contents, and returns its start.
#[inline]
pub fn grow(memory: &mut Vec<Line>, len: usize) -> Result<*mut u8> {
    let lines = len.div_ceil(size_of::<Line>());
    if memory.len() < lines {
        *memory = Vec::new();
        let refused = |_| Error::new(Class::NoMem, format!("a collective cannot get {len} bytes to work in"));
        memory.try_reserve_exact(lines).map_err(refused)?;
        memory.resize(lines, Line([0; 64]));
    }
    Ok(memory.as_mut_ptr().cast())
}
