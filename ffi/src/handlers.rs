//! Error handlers as C sees them.

use crate::abi::Abi;
use crate::argument::Arg;
use crate::failure::{Outcome, lock};
use crate::registry::{Held, Object, object};
use crate::{caller, runtime};
use std::ffi::c_int;
use std::sync::{Arc, Mutex};
use weft::errhandler::Handler;

/// The address of a program's handler, and the noun for the objects that it takes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Function(pub(crate) usize, pub(crate) &'static str);

object!(Function, 5, Errhandler, "error handler");

/// A handler in use. A program's own stays alive, with its handle, for as long as this does.
#[derive(Clone, Default)]
pub(crate) struct Errhandler {
    pub(crate) action: Handler<Function>,
    held: Option<Arc<Held<Function>>>,
}

impl Errhandler {
    pub(crate) fn from_handle<A: Abi>(handle: Arg<i32>) -> Outcome<Self> {
        match Self::predefined::<A>().into_iter().find(|&(predefined, _)| predefined == handle.value) {
            Some((_, action)) => Ok(Errhandler { action, held: None }),
            None => {
                let (function, held) = Function::hold(handle, A::ERRHANDLER_NULL)?;
                Ok(Errhandler { action: Handler::User(*function), held: Some(Arc::new(held)) })
            }
        }
    }

    /// The same, if it may be attached to a `T`.
    pub(crate) fn for_object<A: Abi, T: Object>(handle: Arg<i32>) -> Outcome<Self> {
        match Self::from_handle::<A>(handle)? {
            Errhandler { action: Handler::User(Function(_, noun)), .. } if noun != T::NOUN => {
                Err(handle.refuse_handle(Function::CLASS, format_args!("that handler was made for a {noun}")))
            }
            handler => Ok(handler),
        }
    }

    /// A handle for the program to free.
    pub(crate) fn new_handle<A: Abi>(&self) -> i32 {
        let predefined = Self::predefined::<A>().into_iter().find(|&(_, action)| action == self.action);
        let predefined = predefined.map_or(A::ERRHANDLER_NULL, |(handle, _)| handle);
        self.held.as_ref().map_or(predefined, |held| held.share())
    }

    fn predefined<A: Abi>() -> [(i32, Handler<Function>); 3] {
        [
            (A::ERRORS_ARE_FATAL, Handler::Fatal),
            (A::ERRORS_ABORT, Handler::Abort),
            (A::ERRORS_RETURN, Handler::Return),
        ]
    }

    pub(crate) fn invoke<A: Abi>(&self, comm: i32, mut code: i32, text: impl FnOnce() -> String) {
        match self.action {
            Handler::Fatal | Handler::Abort => runtime::abort(1, &(text() + &caller::describe())),
            Handler::Return => {}
            // SAFETY: the program gave this address as a function of this type.
            Handler::User(function) => unsafe {
                let function: unsafe extern "C" fn(*mut A::Handle, *mut c_int, ...) =
                    std::mem::transmute(function.0);
                function(&mut A::from_int(comm), &mut code);
            },
        }
    }
}

/// An object's handler, which any thread may read or replace.
#[derive(Default)]
pub(crate) struct Attached(Mutex<Errhandler>);

impl Attached {
    pub(crate) fn get(&self) -> Errhandler {
        lock(&self.0).clone()
    }

    pub(crate) fn set(&self, handler: Errhandler) {
        *lock(&self.0) = handler;
    }
}
