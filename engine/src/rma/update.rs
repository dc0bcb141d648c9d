//! What an accumulate does to its target, written once for origins and targets.

use weft_datatype::{Basic, Datatype, Family};
use weft_reduce::Predefined;

use crate::{Buffer, Class, Error, Result, reduce_local};

#[derive(Clone, Copy)]
pub struct Update {
    /// `None` swaps if the target equals the operand's second half.
    operation: Option<Predefined>,
    element: Basic,
}

impl Update {
    #[inline(always)]
    pub fn new(operation: Predefined, datatype: &Datatype, count: usize) -> Result<Self> {
        match datatype.named().or_else(|| datatype.uniform()) {
            Some(element) if only_copies(operation) || weft_reduce::kernel(operation, element).is_some() => {
                Ok(Self { operation: Some(operation), element })
            }
            // With nothing to combine, any operation will do.
            _ if count == 0 || datatype.size() == 0 => Ok(Self {
                operation: Some(if operation == Predefined::NoOp { operation } else { Predefined::Replace }),
                element: Basic::Int,
            }),
            _ => Err(undefined(operation.name(), datatype)),
        }
    }

    #[inline(always)]
    pub fn swap(datatype: &Datatype) -> Result<Self> {
        match datatype.named().or_else(|| datatype.uniform().filter(|it| it.size() == datatype.size())) {
            Some(element) if compares(element) => Ok(Self { operation: None, element }),
            _ => {
                Err(Error::new(Class::Type, "only one integer, logical or byte can be compared and swapped"))
            }
        }
    }

    pub fn to_bytes(self) -> [u8; 2] {
        [self.operation.map_or(u8::MAX, |operation| operation as u8), self.element as u8]
    }

    /// `None` unless an origin could have asked for this on `len` bytes.
    #[inline(always)]
    pub fn from_bytes([operation, element]: [u8; 2], len: usize) -> Option<Self> {
        let (operation, element) =
            (Predefined::ALL.get(usize::from(operation)).copied(), *Basic::ALL.get(usize::from(element))?);
        let is_sound = match operation {
            None => compares(element) && len == element.size(),
            Some(operation) if only_copies(operation) => true,
            Some(operation) => {
                weft_reduce::kernel(operation, element).is_some()
                    && (len == element.size() || len.is_multiple_of(element.size()))
            }
        };
        is_sound.then_some(Self { operation, element })
    }

    #[inline(always)]
    pub fn reads_only(self) -> bool {
        self.operation == Some(Predefined::NoOp)
    }

    /// How many bytes of operand go with `len` bytes of the target.
    #[inline(always)]
    pub fn operand_len(self, len: usize) -> usize {
        match self.operation {
            Some(Predefined::NoOp) => 0,
            Some(_) => len,
            None => 2 * len,
        }
    }

    /// The longest whole number of elements within `most` bytes.
    pub fn whole_elements(self, most: usize) -> usize {
        most - most % self.element.size()
    }

    /// The caller keeps other accumulates away from `target`.
    #[inline(always)]
    pub fn apply(self, operand: &Buffer, target: &Buffer) {
        let (len, size) = (target.len(), self.element.size());
        match (self.operation, operand.as_contiguous(), target.as_contiguous()) {
            (Some(Predefined::NoOp), ..) => {}
            (Some(Predefined::Replace), ..) => operand.copy_to(target),
            (None, ..) => swap_if_equal(operand, &operand.slice(len, len), target, &Buffer::EMPTY),
            (Some(operation), Some(from), Some(to)) if size == self.element.extent() => {
                let kernel = weft_reduce::kernel(operation, self.element).expect("the origin has checked");
                // SAFETY: both are runs of `len` bytes, and MPI forbids them to overlap.
                unsafe { kernel(to, from, to, if len == size { 1 } else { len / size }) };
            }
            (Some(operation), ..) => self.apply_scattered(operation, operand, target),
        }
    }

    #[inline(never)]
    fn apply_scattered(self, operation: Predefined, operand: &Buffer, target: &Buffer) {
        reduce_local(operand.clone(), target.clone(), Datatype::basic(self.element), &operation.into())
            .expect("the origin has checked");
    }
}

#[inline(always)]
pub fn compares(element: Basic) -> bool {
    matches!(element.family(), Family::Integer | Family::Logical | Family::Byte)
}

#[inline(always)]
fn only_copies(operation: Predefined) -> bool {
    matches!(operation, Predefined::Replace | Predefined::NoOp)
}

#[inline(always)]
pub fn swap_if_equal(new: &Buffer, expected: &Buffer, target: &Buffer, old: &Buffer) {
    let held = value_of(target);
    if held == value_of(expected) {
        new.copy_to(target);
    }
    // Last, since programs often give the expected value's place for the result.
    // SAFETY: `held` outlives the copy.
    unsafe { Buffer::bytes((&raw const held).cast(), target.len().min(size_of_val(&held))) }.copy_to(old);
}

#[inline(always)]
fn value_of(element: &Buffer) -> u128 {
    let mut value = 0u128;
    // SAFETY: `value` outlives the copy.
    element.copy_to(&unsafe { Buffer::bytes((&raw mut value).cast(), size_of::<u128>()) });
    value
}

#[cold]
fn undefined(operation: &str, datatype: &Datatype) -> Error {
    match datatype.uniform() {
        Some(basic) => Error::new(Class::Op, format!("{operation} is not defined for {}", basic.name())),
        None => Error::new(Class::Type, "the target's datatype must be made of one predefined type"),
    }
}
