//! Attributes of communicators, datatypes and windows.

use crate::argument::Number;
use crate::attribute::{Callbacks, Value};
use crate::communicator::Communicator;
use crate::failure::{Outcome, codes};
use crate::registry::{handle_of, key_of};
use crate::window::Win;
use crate::{Abi, Arg, Calls, Failure, datatypes, runtime};
use std::sync::Arc;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;
use weft::Class;
use weft::attribute::{Key, Keys};

const KEYVAL_TAG: u32 = 9;

static KEYS: Keys<Keyval> = Keys::new();

#[derive(Clone, Copy, PartialEq)]
enum Target {
    Comm,
    Datatype,
    Window,
}

pub(crate) struct Keyval {
    handle: i32,
    target: Target,
    callbacks: Callbacks,
    state: usize,
}

impl Key for Keyval {
    type Owner = i32;
    type Value = Value;
    type Error = Failure;

    fn copy(&self, owner: i32, value: Value) -> Outcome<Option<Value>> {
        self.callbacks.copy(owner, self.handle, self.state, value)
    }

    fn delete(&self, owner: i32, value: Value) -> Outcome {
        self.callbacks.delete(owner, self.handle, self.state, value)
    }
}

impl<A: Abi> Calls<A> {
    pub fn comm_create_keyval(callbacks: Callbacks, state: usize) -> Outcome<i32> {
        Self::create_keyval(Target::Comm, callbacks, state)
    }

    pub fn comm_free_keyval(keyval: Number) -> Outcome {
        Self::free_keyval(Target::Comm, keyval)
    }

    pub fn comm_set_attr(comm: &Communicator, keyval: Arg<i32>, value: Value) -> Outcome {
        comm.labels.attributes.set(comm.handle, &Self::keyval(Target::Comm, keyval)?, value)
    }

    pub fn comm_get_attr(comm: &Communicator, keyval: Arg<i32>) -> Outcome<(Option<Value>, bool)> {
        let value = match Self::predefined_attribute(keyval.value) {
            Some(value) => value,
            None => comm.labels.attributes.get(&Self::keyval(Target::Comm, keyval)?),
        };
        Ok((value.clone(), value.is_some()))
    }

    pub fn comm_delete_attr(comm: &Communicator, keyval: Arg<i32>) -> Outcome {
        comm.labels.attributes.delete(comm.handle, &Self::keyval(Target::Comm, keyval)?)
    }

    pub fn type_create_keyval(callbacks: Callbacks, state: usize) -> Outcome<i32> {
        Self::create_keyval(Target::Datatype, callbacks, state)
    }

    pub fn type_free_keyval(keyval: Number) -> Outcome {
        Self::free_keyval(Target::Datatype, keyval)
    }

    pub fn type_set_attr(datatype: Arg<i32>, keyval: Arg<i32>, value: Value) -> Outcome {
        let attributes = &datatypes::labels::<A>(datatype)?.attributes;
        attributes.set(datatype.value, &Self::keyval(Target::Datatype, keyval)?, value)
    }

    pub fn type_get_attr(datatype: Arg<i32>, keyval: Arg<i32>) -> Outcome<(Option<Value>, bool)> {
        let attributes = &datatypes::labels::<A>(datatype)?.attributes;
        let value = attributes.get(&Self::keyval(Target::Datatype, keyval)?);
        Ok((value.clone(), value.is_some()))
    }

    pub fn type_delete_attr(datatype: Arg<i32>, keyval: Arg<i32>) -> Outcome {
        let attributes = &datatypes::labels::<A>(datatype)?.attributes;
        attributes.delete(datatype.value, &Self::keyval(Target::Datatype, keyval)?)
    }

    pub fn win_create_keyval(callbacks: Callbacks, state: usize) -> Outcome<i32> {
        Self::create_keyval(Target::Window, callbacks, state)
    }

    pub fn win_free_keyval(keyval: Number) -> Outcome {
        Self::free_keyval(Target::Window, keyval)
    }

    pub fn win_set_attr(win: &Win, keyval: Arg<i32>, value: Value) -> Outcome {
        win.labels.attributes.set(win.handle, &Self::keyval(Target::Window, keyval)?, value)
    }

    pub fn win_get_attr(win: &Win, keyval: Arg<i32>) -> Outcome<(Option<Value>, bool)> {
        let value = match win.predefined_attribute::<A>(keyval.value) {
            None => win.labels.attributes.get(&Self::keyval(Target::Window, keyval)?),
            predefined => predefined,
        };
        Ok((value.clone(), value.is_some()))
    }

    pub fn win_delete_attr(win: &Win, keyval: Arg<i32>) -> Outcome {
        win.labels.attributes.delete(win.handle, &Self::keyval(Target::Window, keyval)?)
    }

    fn create_keyval(target: Target, callbacks: Callbacks, state: usize) -> Outcome<i32> {
        let handle = |number| handle_of(KEYVAL_TAG, number);
        KEYS.create(|number| Keyval { handle: handle(number), target, callbacks, state })
            .map(handle)
            .ok_or_else(|| Failure::new(Class::NoMem, "every attribute key is in use"))
    }

    fn free_keyval(target: Target, place: Number) -> Outcome {
        let keyval = Self::keyval(target, place.get().with(place.get().value as i32))?;
        KEYS.free(key_of(KEYVAL_TAG, keyval.handle));
        place.set(A::KEYVAL_INVALID.into());
        Ok(())
    }

    fn keyval(target: Target, keyval: Arg<i32>) -> Outcome<Arc<Keyval>> {
        let why = match KEYS.get(key_of(KEYVAL_TAG, keyval.value)) {
            Some(key) if key.target == target => return Ok(key),
            Some(_) => "that key was made for another kind of object",
            None if Self::predefined_attribute(keyval.value).is_some() => {
                "a predefined attribute can only be read, from a communicator"
            }
            None => "no attribute key has that value; it was freed or never made",
        };
        Err(keyval.refuse_handle(Class::Keyval, why))
    }

    /// If the key is predefined, its value, if it has one.
    fn predefined_attribute(keyval: i32) -> Option<Option<Value>> {
        static PLACES: [AtomicI32; 7] = [const { AtomicI32::new(0) }; 7];
        let engine = runtime::started().map(|started| &started.engine);
        let attributes: [(i32, &dyn Fn() -> Option<i32>); 7] = [
            (A::TAG_UB, &|| Some(weft::TAG_UB)),
            (A::HOST, &|| Some(A::PROC_NULL)),
            (A::IO, &|| Some(A::ANY_SOURCE)),
            (A::WTIME_IS_GLOBAL, &|| Some(0)),
            (A::UNIVERSE_SIZE, &|| engine?.universe_size().ok()?.map(|size| size as i32)),
            (A::APPNUM, &|| engine?.appnum().ok()?.map(|number| number as i32)),
            (A::LASTUSEDCODE, &|| Some(codes().last_used())),
        ];
        let found = attributes.iter().zip(&PLACES).find(|((key, _), _)| A::is_key(keyval, *key));
        found.map(|((_, value), place)| {
            let value = value()?;
            place.store(value, Relaxed);
            Some(Value::kept_at(place.as_ptr().expose_provenance(), value as isize))
        })
    }
}
