//! A failed call, on its way from the check that noticed it to the error handler.

use crate::abi::Abi;
use crate::communicator::Communicator;
use crate::file::OpenFile;
use crate::handlers::Errhandler;
use crate::{classes, hooks, runtime};
use std::fmt::Display;
use std::sync::{Mutex, MutexGuard, PoisonError};
use weft::Class;
use weft::errhandler::{Codes, Handler};

pub type Outcome<T = ()> = Result<T, Failure>;

/// One pointer wide, so that success costs a register.
pub struct Failure(Box<Details>);

struct Details {
    class: Class,
    text: String,
    /// The code to return, where the program chose it.
    code: Option<i32>,
    /// The communicator of a failed request, by its context.
    context: Option<u64>,
    /// The handler of a file that the failed call has closed.
    handler: Option<Errhandler>,
}

static CODES: Mutex<Codes> = Mutex::new(Codes::new());

pub(crate) fn codes() -> MutexGuard<'static, Codes> {
    lock(&CODES)
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Failure {
    #[cold]
    #[inline(never)]
    pub(crate) fn new(class: Class, text: impl Display) -> Self {
        Failure(Box::new(Details { class, text: text.to_string(), code: None, context: None, handler: None }))
    }

    /// The failure that a program's callback reports by returning `code`, if it is one.
    pub(crate) fn of_callback(what: &str, code: i32) -> Outcome {
        if code == 0 {
            return Ok(());
        }
        let mut failure = Failure::new(Class::Other, format_args!("{what} returned error code {code}"));
        failure.0.code = Some(code);
        Err(failure)
    }

    /// The tool interface returns bare codes, and calls no handler.
    pub(crate) fn of_tool(code: i32) -> Self {
        let mut failure = Failure::new(Class::Other, "");
        failure.0.code = Some(code);
        failure
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn of_request(error: weft::Error, context: Option<u64>) -> Self {
        let mut failure = Failure::from(error);
        failure.0.context = context;
        failure
    }

    pub(crate) fn for_handler(mut self, handler: Errhandler) -> Self {
        self.0.handler = Some(handler);
        self
    }

    pub(crate) fn into_error(self) -> weft::Error {
        weft::Error::new(self.0.class, self.0.text)
    }

    pub(crate) fn class(&self) -> Class {
        self.0.class
    }

    /// This failure of one request, as the failure of a call that reports each request in its status.
    pub(crate) fn in_status<A: Abi>(mut self, index: usize) -> Self {
        self.0.text = format!("request {index} failed: {}", self.0.text);
        self.0.code = Some(A::ERR_IN_STATUS);
        self
    }

    fn describe(&self, call: &str) -> String {
        match runtime::world_rank() {
            Some(rank) => format!("{call} on rank {rank}: {}", self.0.text),
            None => format!("{call}: {}", self.0.text),
        }
    }

    /// The error code that leads `MPI_Error_string` to this failure's text.
    #[cold]
    pub(crate) fn code<A: Abi>(&self, call: &str) -> i32 {
        let record = || codes().record(classes::number::<A>(self.0.class), self.describe(call));
        self.0.code.unwrap_or_else(record)
    }
}

impl From<weft::Error> for Failure {
    #[cold]
    #[inline(never)]
    fn from(error: weft::Error) -> Self {
        Failure::new(error.class(), error)
    }
}

impl From<weft_datatype::Error> for Failure {
    #[cold]
    #[inline(never)]
    fn from(error: weft_datatype::Error) -> Self {
        weft::Error::from(error).into()
    }
}

/// Ends the exported function `call`, which was made on `object` if on any, and gives its return value.
#[inline(always)]
pub fn finish<A: Abi>(outcome: Outcome, call: &'static &'static str, object: Option<A::Handle>) -> i32 {
    match outcome {
        Ok(()) => A::SUCCESS,
        Err(failure) => raise::<A>(failure, call, object.map_or(A::COMM_NULL, A::to_int)),
    }
}

#[cold]
#[inline(never)]
fn raise<A: Abi>(failure: Failure, call: &&str, object: i32) -> i32 {
    if call.starts_with("MPI_T_") {
        return failure.0.code.unwrap_or(A::T_ERR_INVALID);
    }
    hooks::check::failing(call, object, failure.0.class, &failure.0.text);
    let handling = |comm: &Communicator| (comm.handle, comm.handler.get());
    let of_call = match failure.0.handler.clone() {
        Some(handler) => Some((A::FILE_NULL, handler)),
        None if call.starts_with("MPI_File_") || call.contains("_datarep") => {
            Some(OpenFile::handling::<A>(object))
        }
        None => Errhandler::of_object::<A>(object),
    };
    let of_file = || OpenFile::handling_context::<A>(failure.0.context?);
    let of_request = || Communicator::with_context(failure.0.context?, handling);
    // MPI 4 sends the other errors to MPI_COMM_SELF, and older versions to MPI_COMM_WORLD. Programs are
    // written for each, so the one that was given a handler gets them.
    let of_nothing = || {
        let predefined = Communicator::predefined()?.map(handling);
        predefined.into_iter().rev().find(|(_, handler)| handler.action != Handler::Fatal)
    };
    let code = failure.code::<A>(call);
    let own = of_call.or_else(of_request).or_else(of_file).or_else(of_nothing).unwrap_or_default();
    let borrowed = Communicator::predefined().filter(|_| A::BORROWS_WORLDS_HANDLER && !own.1.is_chosen);
    let (object, handler) = borrowed.map_or(own, |[world, _]| handling(world));
    handler.invoke(object, code, || failure.describe(call))
}
