//! Checks and converts arguments: one function for each input conversion in the table's `kinds.txt`.

#![allow(clippy::missing_safety_doc, reason = "all have the one that `Take` states")]

use crate::abi::Abi;
use crate::argument::{Arg, Handles, Int, Number, Numbers, Place, TextPlace};
use crate::attribute::{Callbacks, Language, Value};
use crate::calls::collectives::Form;
use crate::calls::generalised::Functions;
use crate::calls::groups;
use crate::calls::info::{ENVIRONMENT, Hints, Shared};
use crate::calls::sessions::Session;
use crate::calls::tools::Label;
use crate::communicator::Communicator;
use crate::data::{BlockTypes, Blocks, Operands, Side};
use crate::failure::Outcome;
use crate::registry::Object;
use crate::requests::Requests;
use crate::status::{Statuses, translate};
use crate::{datatypes, runtime};
use std::ffi::{CStr, c_int};
use std::marker::PhantomData;
use weft::{Buffer, Class, Comm, Group, Root};
use weft_datatype::Datatype;

/// The caller of an unsafe function here promises that each pointer is null, a constant of MPI's, or leads to
/// all that the standard says it does, for as long as the standard says.
pub struct Take<A>(PhantomData<A>);

type Address = Arg<*mut u8>;
type Handle<A> = Arg<<A as Abi>::Handle>;

#[inline(always)]
fn int<A: Abi>(handle: Handle<A>) -> Arg<i32> {
    handle.with(A::to_int(handle.value))
}

#[inline(always)]
fn wide(count: Arg<impl Int>) -> Arg<i64> {
    count.with(count.value.into())
}

/// Swaps an ABI's special values for the engine's, and refuses one that is special only to the engine.
#[inline(always)]
fn special<const N: usize>(given: Arg<c_int>, abi: [i32; N], engine: [i32; N], class: Class) -> Outcome<i32> {
    if abi != engine && engine.contains(&given.value) && !abi.contains(&given.value) {
        return Err(given.refuse(class, "it must not be negative"));
    }
    Ok(translate(given.value, abi, engine))
}

/// Data.
impl<A: Abi> Take<A> {
    #[inline(always)]
    pub unsafe fn buffer(base: Address, count: Arg<impl Int>, datatype: Handle<A>) -> Outcome<Buffer> {
        // SAFETY: the caller's promise.
        unsafe { Self::side(base, count, datatype) }?.buffer()
    }

    #[inline(always)]
    pub unsafe fn side(base: Address, count: Arg<impl Int>, datatype: Handle<A>) -> Outcome<Side<A>> {
        // SAFETY: the caller's promise.
        Ok(unsafe { Side::new(base, wide(count), int::<A>(datatype)) })
    }

    /// One partition, and how many there are.
    pub unsafe fn partitions(
        base: Address,
        partitions: Arg<c_int>,
        count: Arg<i64>,
        datatype: Handle<A>,
    ) -> Outcome<(Side<A>, usize)> {
        // SAFETY: the caller's promise.
        Ok((unsafe { Self::side(base, count, datatype) }?, partitions.natural(Class::Arg)?))
    }

    #[inline(always)]
    pub unsafe fn varied(
        base: Address,
        counts: Arg<*mut impl Int>,
        at: Arg<*mut impl Int>,
        datatype: Handle<A>,
    ) -> Outcome<Blocks<A>> {
        // SAFETY: the caller's promise.
        let (counts, displacements) = unsafe { (Numbers::new(counts), Numbers::new(at)) };
        Ok(Blocks { base, counts, displacements, types: BlockTypes::Same(int::<A>(datatype)) })
    }

    #[inline(always)]
    pub unsafe fn mixed(
        base: Address,
        counts: Arg<*mut impl Int>,
        at: Arg<*mut impl Int>,
        types: Arg<*mut A::Handle>,
    ) -> Outcome<Blocks<A>> {
        // SAFETY: the caller's promise.
        let (counts, displacements, types) =
            unsafe { (Numbers::new(counts), Numbers::new(at), Handles::new(types)) };
        Ok(Blocks { base, counts, displacements, types: BlockTypes::Each(types) })
    }

    #[inline(always)]
    pub unsafe fn operands(
        send: Address,
        receive: Address,
        count: Arg<impl Int>,
        datatype: Handle<A>,
        op: Handle<A>,
    ) -> Outcome<Operands<A>> {
        // SAFETY: the caller's promise.
        Ok(unsafe { Operands::new([send, receive], wide(count), int::<A>(datatype), int::<A>(op)) })
    }

    /// The operands' counts are for the body to work out.
    #[inline(always)]
    pub unsafe fn shares(
        send: Address,
        receive: Address,
        counts: Arg<*mut impl Int>,
        datatype: Handle<A>,
        op: Handle<A>,
    ) -> Outcome<(Operands<A>, Numbers)> {
        // SAFETY: the caller's promise.
        unsafe { Ok((Self::operands(send, receive, counts.with(0), datatype, op)?, Numbers::new(counts))) }
    }

    #[inline(always)]
    pub unsafe fn address(address: Address) -> Outcome<Address> {
        Ok(address)
    }

    pub fn value(pointer: Address) -> Outcome<usize> {
        Ok(pointer.value.expose_provenance())
    }
}

/// Envelopes.
impl<A: Abi> Take<A> {
    #[inline(always)]
    pub fn dest(rank: Arg<c_int>) -> Outcome<i32> {
        special(rank, [A::PROC_NULL], [weft::PROC_NULL], Class::Rank)
    }

    #[inline(always)]
    pub fn source(rank: Arg<c_int>) -> Outcome<i32> {
        special(rank, [A::ANY_SOURCE, A::PROC_NULL], [weft::ANY_SOURCE, weft::PROC_NULL], Class::Rank)
    }

    #[inline(always)]
    pub fn tag(tag: Arg<c_int>) -> Outcome<i32> {
        Ok(tag.value)
    }

    #[inline(always)]
    pub fn any_tag(tag: Arg<c_int>) -> Outcome<i32> {
        special(tag, [A::ANY_TAG], [weft::ANY_TAG], Class::Tag)
    }

    #[inline(always)]
    pub fn root(root: Arg<c_int>, comm: &Comm) -> Outcome<Root> {
        match root.value {
            rank if rank == A::ROOT && comm.is_inter() => Ok(Root::Here),
            rank if rank == A::PROC_NULL && comm.is_inter() => Ok(Root::Idle),
            _ => Ok(Root::Rank(root.rank_below(comm.peer_count(), Class::Root)? as u32)),
        }
    }

    pub fn member(rank: Arg<c_int>, comm: &Comm) -> Outcome<usize> {
        rank.rank_below(comm.size(), Class::Rank)
    }
}

/// Handles.
impl<A: Abi> Take<A> {
    #[inline(always)]
    pub fn comm(comm: Handle<A>) -> Outcome<&'static Comm> {
        match runtime::world() {
            Some(world) if A::to_int(comm.value) == A::COMM_WORLD => Ok(world),
            _ => Self::other_comm(comm),
        }
    }

    #[inline(never)]
    fn other_comm(comm: Handle<A>) -> Outcome<&'static Comm> {
        Ok(Communicator::checked::<A>(int::<A>(comm))?)
    }

    pub fn comm_object(comm: Handle<A>) -> Outcome<&'static Communicator> {
        Communicator::checked::<A>(int::<A>(comm))
    }

    pub fn session(session: Handle<A>) -> Outcome<&'static Session> {
        Session::get(int::<A>(session), A::SESSION_NULL)
    }

    pub fn group(group: Handle<A>) -> Outcome<&'static Group> {
        let group = int::<A>(group);
        if group.value == A::GROUP_EMPTY { Ok(&groups::EMPTY) } else { Group::get(group, A::GROUP_NULL) }
    }

    pub fn datatype(datatype: Handle<A>) -> Outcome<&'static Datatype> {
        datatypes::get::<A>(int::<A>(datatype))
    }

    pub fn info(info: Handle<A>) -> Outcome<&'static Shared> {
        let info = int::<A>(info);
        if info.value == A::INFO_ENV { Ok(&ENVIRONMENT) } else { Shared::get(info, A::INFO_NULL) }
    }

    pub fn hints(info: Handle<A>) -> Outcome<Hints> {
        (A::to_int(info.value) != A::INFO_NULL).then(|| Self::info(info)).transpose()
    }

    #[inline(always)]
    pub fn handle(handle: Handle<A>) -> Outcome<Arg<i32>> {
        Ok(int::<A>(handle))
    }

    #[inline(always)]
    pub unsafe fn handles(start: Arg<*mut A::Handle>) -> Outcome<Handles<A>> {
        // SAFETY: the caller's promise.
        Ok(unsafe { Handles::new(start) })
    }

    #[inline(always)]
    pub unsafe fn place(place: Arg<*mut A::Handle>) -> Outcome<Place<A>> {
        // SAFETY: the caller's promise.
        place.non_null().map(|_| Place(unsafe { Handles::new(place) }))
    }

    #[inline(always)]
    pub unsafe fn requests(count: Arg<c_int>, start: Arg<*mut A::Handle>) -> Outcome<Requests<A>> {
        // SAFETY: the caller's promise.
        let (count, handles) = (count.natural(Class::Count)?, unsafe { Handles::new(start) });
        handles.expect(count).map(|()| Requests { handles, count })
    }
}

/// Statuses.
impl<A: Abi> Take<A> {
    #[inline(always)]
    pub unsafe fn statuses(start: Arg<*mut A::Status>) -> Outcome<Statuses<A>> {
        if A::STATUS_IGNORE != 0 {
            start.non_null()?;
        }
        // SAFETY: the caller's promise.
        Ok(unsafe { Statuses::new(start.value) })
    }

    /// One status for each of `requests`: with none, the array may be null.
    #[inline(always)]
    pub unsafe fn statuses_of(start: Arg<*mut A::Status>, requests: &Requests<A>) -> Outcome<Statuses<A>> {
        // SAFETY: the caller's promise.
        unsafe { if requests.count == 0 { Ok(Statuses::new(start.value)) } else { Self::statuses(start) } }
    }

    pub unsafe fn status(status: Arg<*mut A::Status>) -> Outcome<A::Status> {
        // SAFETY: the caller's promise.
        Self::real_status(status).map(|status| unsafe { *status })
    }

    pub unsafe fn status_place<'a>(status: Arg<*mut A::Status>) -> Outcome<&'a mut A::Status> {
        // SAFETY: the caller's promise.
        Self::real_status(status).map(|status| unsafe { &mut *status })
    }

    fn real_status(status: Arg<*mut A::Status>) -> Outcome<*mut A::Status> {
        if status.value.addr() == A::STATUS_IGNORE as usize {
            return Err(status.with("MPI_STATUS_IGNORE").refuse(Class::Arg, "this call needs a status"));
        }
        status.non_null()
    }
}

/// Numbers, text and callbacks.
impl<A: Abi> Take<A> {
    #[inline(always)]
    pub fn named(value: Arg<c_int>) -> Outcome<Arg<i32>> {
        Ok(value)
    }

    #[inline(always)]
    pub fn flag(flag: Arg<c_int>) -> Outcome<bool> {
        Ok(flag.value != 0)
    }

    #[inline(always)]
    pub fn count(count: Arg<impl Int>) -> Outcome<usize> {
        count.natural(Class::Count)
    }

    #[inline(always)]
    pub fn natural(value: Arg<impl Int>) -> Outcome<usize> {
        value.natural(Class::Arg)
    }

    #[inline(always)]
    pub fn signed(value: Arg<impl Int>) -> Outcome<isize> {
        Ok(wide(value).value as isize)
    }

    #[inline(always)]
    pub unsafe fn numbers(start: Arg<*mut impl Int>) -> Outcome<Numbers> {
        // SAFETY: the caller's promise.
        Ok(unsafe { Numbers::new(start) })
    }

    #[inline(always)]
    pub unsafe fn number(place: Arg<*mut impl Int>) -> Outcome<Number> {
        // SAFETY: the caller's promise.
        place.non_null().map(|_| Number(unsafe { Numbers::new(place) }))
    }

    pub unsafe fn text<'a>(text: Address) -> Outcome<Arg<&'a [u8]>> {
        // SAFETY: the caller's promise.
        text.non_null().map(|start| text.with(unsafe { CStr::from_ptr(start.cast()) }.to_bytes()))
    }

    pub unsafe fn words<T>(start: Arg<*mut T>) -> Outcome<crate::argument::Words> {
        // SAFETY: the caller's promise.
        Ok(unsafe { crate::argument::Words::new(start) })
    }

    pub unsafe fn text_place(start: Address) -> Outcome<TextPlace> {
        // SAFETY: the caller's promise.
        Ok(unsafe { TextPlace::new(start) })
    }

    pub unsafe fn label(text: Address, room: Arg<*mut c_int>) -> Outcome<Label> {
        // SAFETY: the caller's promise.
        Ok(unsafe { Label(TextPlace::new(text), Numbers::new(room)) })
    }

    pub unsafe fn request_functions(query: Address, free: Address, cancel: Address) -> Outcome<Functions> {
        // SAFETY: the caller's promise.
        let [query, free, cancel] = [query, free, cancel].map(|function| unsafe { Self::function(function) });
        Ok(Functions { language: Language::C, query: query?, free: free?, cancel: cancel? })
    }

    pub unsafe fn fortran_request_functions(
        query: Address,
        free: Address,
        cancel: Address,
    ) -> Outcome<Functions> {
        // SAFETY: the caller's promise.
        Ok(Functions {
            language: Language::Fortran,
            ..unsafe { Self::request_functions(query, free, cancel) }?
        })
    }

    pub unsafe fn function(function: Address) -> Outcome<usize> {
        function.non_null().map(|function| function.expose_provenance())
    }

    pub unsafe fn callbacks(copy: Address, delete: Address) -> Outcome<Callbacks> {
        // SAFETY: the caller's promise.
        Ok(unsafe { Callbacks::new(Language::C, copy.value, delete.value) })
    }

    pub unsafe fn fortran_callbacks(copy: Address, delete: Address) -> Outcome<Callbacks> {
        // SAFETY: the caller's promise.
        Ok(unsafe { Callbacks::new(Language::Fortran, copy.value, delete.value) })
    }

    pub unsafe fn old_callbacks(copy: Address, delete: Address) -> Outcome<Callbacks> {
        // SAFETY: the caller's promise.
        Ok(unsafe { Callbacks::new(Language::OldFortran, copy.value, delete.value) })
    }

    pub fn attribute(value: Address) -> Outcome<Value> {
        Self::value(value).map(Value::address)
    }

    pub fn fortran_attribute(value: Address) -> Outcome<Value> {
        Ok(Value::integer(value.value.addr().cast_signed()))
    }
}

/// Which form of a function was called.
impl<A: Abi> Take<A> {
    pub fn narrow() -> Outcome<bool> {
        Ok(false)
    }

    pub fn wide() -> Outcome<bool> {
        Ok(true)
    }

    #[inline(always)]
    pub fn blocking() -> Outcome<Form<'static>> {
        Ok(Form::Blocking)
    }

    #[inline(always)]
    pub fn nonblocking() -> Outcome<Form<'static>> {
        Ok(Form::Nonblocking)
    }

    pub fn persistent(info: Handle<A>) -> Outcome<Form<'static>> {
        Self::hints(info).map(|_| Form::Persistent)
    }
}
