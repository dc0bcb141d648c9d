//! Error handlers, classes and strings.

use crate::argument::{Place, clip};
use crate::calls::sessions::Session;
use crate::communicator::Communicator;
use crate::failure::{Outcome, codes};
use crate::file::FileOrNull;
use crate::handlers::{Errhandler, Function};
use crate::registry::Object;
use crate::window::Win;
use crate::{Abi, Arg, Calls, Failure, classes, runtime};
use weft::Class;
use weft::errhandler::LAST_PREDEFINED;

/// The four calls on one kind of object, which has the fields `handle` and `handler`.
macro_rules! handler_calls {
    ($object:ty, $null:ident, $name:literal: $create:ident $set:ident $get:ident $call:ident) => {
        pub fn $create(address: usize) -> Outcome<i32> {
            Function::add(|_| Function { address, kind: A::$null })
        }

        pub fn $set(object: &$object, handler: Arg<i32>) -> Outcome {
            Errhandler::for_kind::<A>(handler, A::$null).map(|handler| object.handler.set(handler))
        }

        pub fn $get(object: &$object) -> Outcome<i32> {
            Ok(object.handler.get().new_handle::<A>())
        }

        pub fn $call(object: &$object, code: Arg<i32>) -> Outcome {
            Self::call_errhandler($name, object.handle, object.handler.get(), code)
        }
    };
}

impl<A: Abi> Calls<A> {
    handler_calls!(
        Communicator, COMM_NULL, "MPI_Comm_call_errhandler":
        comm_create_errhandler comm_set_errhandler comm_get_errhandler comm_call_errhandler
    );
    handler_calls!(
        FileOrNull, FILE_NULL, "MPI_File_call_errhandler":
        file_create_errhandler file_set_errhandler file_get_errhandler file_call_errhandler
    );
    handler_calls!(
        Session, SESSION_NULL, "MPI_Session_call_errhandler":
        session_create_errhandler session_set_errhandler session_get_errhandler session_call_errhandler
    );
    handler_calls!(
        Win, WIN_NULL, "MPI_Win_call_errhandler":
        win_create_errhandler win_set_errhandler win_get_errhandler win_call_errhandler
    );

    pub(crate) fn call_errhandler(call: &str, object: i32, handler: Errhandler, code: Arg<i32>) -> Outcome {
        handler.invoke(object, code.value, || {
            let text = Self::error_string(code).unwrap_or_default();
            let (rank, text) = (runtime::world_rank().unwrap_or_default(), String::from_utf8_lossy(&text));
            format!("{call} on rank {rank}: error code {}: {text}", code.value)
        });
        Ok(())
    }

    pub fn errhandler_free(handler: Place<A>) -> Outcome {
        let _valid = Errhandler::from_handle::<A>(handler.get())?;
        Function::release(handler.get().value);
        handler.set(A::ERRHANDLER_NULL);
        Ok(())
    }

    pub fn error_class(code: Arg<i32>) -> Outcome<i32> {
        if code.value == A::ERR_LASTCODE || classes::text::<A>(code.value).is_some() {
            return Ok(code.value);
        }
        let class = codes().class(code.value);
        let known = |&class: &i32| class > LAST_PREDEFINED || classes::text::<A>(class).is_some();
        class.filter(known).ok_or_else(|| code.refuse(Class::Arg, "that is no error code"))
    }

    pub fn error_string(code: Arg<i32>) -> Outcome<Vec<u8>> {
        let of_class = classes::text::<A>(Self::error_class(code)?).unwrap_or("the last predefined code");
        Ok(clip(codes().text(code.value).unwrap_or(of_class.as_bytes()), A::MAX_ERROR_STRING))
    }

    pub fn add_error_class() -> Outcome<i32> {
        Self::add_code(None)
    }

    pub fn add_error_code(class: Arg<i32>) -> Outcome<i32> {
        if Self::error_class(class)? != class.value {
            return Err(class.refuse(Class::Arg, "that is a code, not a class"));
        }
        Self::add_code(Some(class.value))
    }

    fn add_code(class: Option<i32>) -> Outcome<i32> {
        codes().add(class).ok_or_else(|| Failure::new(Class::Other, "every error code is in use"))
    }

    pub fn add_error_string(code: Arg<i32>, text: Arg<&[u8]>) -> Outcome {
        let room = A::MAX_ERROR_STRING as usize;
        text.shorter_than(room, Class::Arg)?;
        Self::set_text(code, text.value)
    }

    pub fn remove_error_string(code: Arg<i32>) -> Outcome {
        Self::set_text(code, b"")
    }

    fn set_text(code: Arg<i32>, text: &[u8]) -> Outcome {
        let stored = codes().added_text(code.value).map(|place| *place = text.to_vec());
        stored.ok_or_else(|| code.refuse(Class::Arg, "the program did not add that code"))
    }

    pub fn remove_error_class(class: Arg<i32>) -> Outcome {
        Self::remove_added(class, true, "only an added class with no codes and no string can be removed")
    }

    pub fn remove_error_code(code: Arg<i32>) -> Outcome {
        Self::remove_added(code, false, "only an added code with no string can be removed")
    }

    fn remove_added(code: Arg<i32>, is_class: bool, why: &str) -> Outcome {
        let removed = (Self::error_class(code)? == code.value) == is_class && codes().remove(code.value);
        removed.then_some(()).ok_or_else(|| code.refuse(Class::Arg, why))
    }
}
