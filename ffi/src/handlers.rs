//! Error handlers as C sees them.

use crate::abi::Abi;
use crate::argument::Arg;
use crate::calls::sessions::Session;
use crate::communicator::Communicator;
use crate::failure::{Outcome, lock};
use crate::registry::{Held, Object, object};
use crate::runtime;
use crate::window::Win;
use std::ffi::c_int;
use std::sync::{Arc, Mutex};
use weft::Class;
use weft::diagnose::caller;
use weft::errhandler::Handler;

/// A program's handler.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Function {
    pub(crate) address: usize,
    /// The null handle of the kind of object that it was made for.
    pub(crate) kind: i32,
}

object!(Function, 5, Errhandler, "error handler");

/// A handler in use. A program's own stays alive, with its handle, for as long as this does.
#[derive(Clone, Default)]
pub(crate) struct Errhandler {
    pub(crate) action: Handler<Function>,
    held: Option<Arc<Held<Function>>>,
    /// False for the fatal handler that an object starts with.
    pub(crate) is_chosen: bool,
}

impl Errhandler {
    pub(crate) fn returning() -> Self {
        Errhandler { action: Handler::Return, held: None, is_chosen: true }
    }

    pub(crate) fn from_handle<A: Abi>(handle: Arg<i32>) -> Outcome<Self> {
        match Self::predefined::<A>().into_iter().find(|&(predefined, _)| predefined == handle.value) {
            Some((_, action)) => Ok(Errhandler { action, held: None, is_chosen: true }),
            None => {
                let (function, held) = Function::hold(handle, A::ERRHANDLER_NULL)?;
                Ok(Errhandler {
                    action: Handler::User(*function),
                    held: Some(Arc::new(held)),
                    is_chosen: true,
                })
            }
        }
    }

    /// The same, for an object whose null handle is `kind`.
    pub(crate) fn for_kind<A: Abi>(handle: Arg<i32>, kind: i32) -> Outcome<Self> {
        let handler = Self::from_handle::<A>(handle)?;
        if matches!(handler.action, Handler::User(function) if function.kind != kind) {
            return Err(
                handle.refuse_handle(Class::Errhandler, "that handler was made for another kind of object")
            );
        }
        Ok(handler)
    }

    /// The handler of the object that has this handle, whatever its kind, and the handle to tell it of. A call
    /// that makes an object from none names the handler itself.
    pub(crate) fn of_object<A: Abi>(handle: i32) -> Option<(i32, Self)> {
        let attached = Communicator::lookup::<A>(handle)
            .map(|comm| &comm.handler)
            .or_else(|| Session::find(handle).map(|session| &session.handler))
            .or_else(|| Win::find(handle).map(|win| &win.handler));
        attached.map(|attached| (handle, attached.get())).or_else(|| {
            let handler = Self::from_handle::<A>(Arg::new(&"errhandler", handle)).ok()?;
            Some((Function::find(handle).map_or(A::COMM_NULL, |function| function.kind), handler))
        })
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

    /// Returns the code, which a program's handler may have changed.
    pub(crate) fn invoke(&self, object: i32, mut code: i32, text: impl FnOnce() -> String) -> i32 {
        match self.action {
            Handler::Fatal | Handler::Abort => runtime::abort(1, &(text() + &caller::describe())),
            Handler::Return => {}
            // SAFETY: the program gave this address as a function of this type. The machine is little-endian, so a
            // handle of either width can be read from a word.
            Handler::User(function) => unsafe {
                let function: unsafe extern "C" fn(*mut isize, *mut c_int, ...) =
                    std::mem::transmute(function.address);
                function(&mut (object as isize), &mut code);
            },
        }
        code
    }
}

/// An object's handler, which any thread may read or replace.
#[derive(Default)]
pub(crate) struct Attached(Mutex<Errhandler>);

impl From<Errhandler> for Attached {
    fn from(handler: Errhandler) -> Self {
        Attached(Mutex::new(handler))
    }
}

impl Attached {
    pub(crate) fn get(&self) -> Errhandler {
        lock(&self.0).clone()
    }

    pub(crate) fn set(&self, handler: Errhandler) {
        *lock(&self.0) = handler;
    }
}
