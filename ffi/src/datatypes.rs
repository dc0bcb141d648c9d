//! Datatypes by handle.

use crate::abi::Abi;
use crate::argument::Arg;
use crate::calls::attributes::Keyval;
use crate::failure::Outcome;
use crate::registry::{Object, object};
use std::marker::PhantomData;
use std::sync::{LazyLock, Mutex};
use weft::attribute::Attributes;
use weft_datatype::{Basic, Datatype};

/// What a program may attach to a datatype or a communicator.
#[derive(Default)]
pub(crate) struct Labels {
    pub(crate) name: Mutex<Vec<u8>>,
    pub(crate) attributes: Attributes<Keyval>,
}

impl Labels {
    pub(crate) fn named(name: &str) -> Self {
        Labels { name: Mutex::new(name.into()), ..Labels::default() }
    }

    /// Gives the duplicate, whose handle is `new`, its attributes: all of them or none. Returns `new`.
    pub(crate) fn copy_attributes(&self, handle: i32, duplicate: &Labels, new: i32) -> Outcome<i32> {
        let copied = self.attributes.copy_to(handle, &duplicate.attributes);
        copied.map(|()| new).inspect_err(|_| _ = duplicate.attributes.clear(new))
    }
}

pub(crate) struct Derived {
    pub(crate) datatype: Datatype,
    pub(crate) labels: Labels,
}

object!(Derived, 3, Type, "datatype");

#[derive(Clone, Copy)]
#[repr(align(8))]
struct Slot {
    /// In an empty slot, a number that leads to another slot.
    handle: i32,
    basic: Basic,
    size: u8,
}

/// The predefined types of one ABI.
struct Predefined<A>(PhantomData<A>);

impl<A: Abi> Predefined<A> {
    /// By `basic as usize`.
    const HANDLES: &'static [i32; Basic::ALL.len()] = &{
        let mut handles = [0; Basic::ALL.len()];
        let mut at = 0;
        while at < handles.len() {
            handles[at] = handle_named(A::DATATYPES, Basic::ALL[at].name().as_bytes());
            at += 1;
        }
        handles
    };

    /// The types whose arrays have no gaps, by the low byte of their handles.
    const GAPLESS: &'static [Slot; 256] = &Self::slots(true);
    const OTHERS: &'static [Slot; 256] = &Self::slots(false);

    const fn slots(gapless: bool) -> [Slot; 256] {
        let mut slots = [Slot { handle: 0, basic: Basic::Byte, size: 0 }; 256];
        slots[0].handle = 1;
        let mut at = 0;
        while at < Basic::ALL.len() {
            let (basic, handle) = (Basic::ALL[at], Self::HANDLES[at]);
            if gapless == (basic.size() == basic.extent()) {
                assert!(slots[handle as u8 as usize].handle <= 1, "two predefined types share a slot");
                slots[handle as u8 as usize] = Slot { handle, basic, size: basic.size() as u8 };
            }
            at += 1;
        }
        slots
    }
}

const fn handle_named(handles: &[(&str, i32)], name: &[u8]) -> i32 {
    let mut at = 0;
    while !handles[at].0.as_bytes().eq_ignore_ascii_case(name) {
        at += 1;
    }
    handles[at].1
}

#[inline(always)]
fn slot(slots: &'static [Slot; 256], handle: i32) -> Option<&'static Slot> {
    Some(&slots[handle as u8 as usize]).filter(|slot| slot.handle == handle)
}

/// The size of a predefined type whose arrays have no gaps.
#[inline(always)]
pub(crate) fn gapless_size<A: Abi>(handle: i32) -> Option<usize> {
    slot(Predefined::<A>::GAPLESS, handle).map(|slot| slot.size.into())
}

#[inline(always)]
pub(crate) fn basic<A: Abi>(handle: i32) -> Option<Basic> {
    let found = slot(Predefined::<A>::GAPLESS, handle).or_else(|| slot(Predefined::<A>::OTHERS, handle));
    found.map(|slot| slot.basic)
}

pub(crate) fn handle_of<A: Abi>(basic: Basic) -> i32 {
    Predefined::<A>::HANDLES[basic as usize]
}

#[inline(always)]
pub(crate) fn get<A: Abi>(handle: Arg<i32>) -> Outcome<&'static Datatype> {
    match basic::<A>(handle.value) {
        Some(basic) => Ok(Datatype::basic(basic)),
        None => Ok(&Derived::get(handle, A::DATATYPE_NULL)?.datatype),
    }
}

#[inline(always)]
pub(crate) fn committed<A: Abi>(handle: Arg<i32>) -> Outcome<&'static Datatype> {
    let uncommitted = || handle.refuse_handle(weft::Class::Type, "that datatype is not committed");
    Some(get::<A>(handle)?).filter(|datatype| datatype.is_committed()).ok_or_else(uncommitted)
}

/// The type of `count` elements. As in MPICH, none at all may have the null datatype.
#[inline(always)]
pub(crate) fn of_elements<A: Abi>(handle: Arg<i32>, count: usize) -> Outcome<&'static Datatype> {
    if count == 0 && handle.value == A::DATATYPE_NULL {
        return Ok(Datatype::basic(Basic::Byte));
    }
    committed::<A>(handle)
}

pub(crate) fn labels<A: Abi>(handle: Arg<i32>) -> Outcome<&'static Labels> {
    static PREDEFINED: LazyLock<Vec<Labels>> =
        LazyLock::new(|| Basic::ALL.iter().map(|basic| Labels::named(basic.name())).collect());
    match basic::<A>(handle.value) {
        Some(basic) => Ok(&PREDEFINED[basic as usize]),
        None => Ok(&Derived::get(handle, A::DATATYPE_NULL)?.labels),
    }
}
