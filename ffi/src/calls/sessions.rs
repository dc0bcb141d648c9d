//! Sessions, their process sets, and communicators made from groups.

use crate::argument::{Number, Place, TextPlace};
use crate::calls::buffers::Owner;
use crate::calls::info::Hints;
use crate::communicator::Communicator;
use crate::failure::{Outcome, lock};
use crate::handlers::{Attached, Errhandler};
use crate::registry::{Object, object};
use crate::{Abi, Arg, Calls, runtime};
use std::hash::{DefaultHasher, Hash, Hasher};
use weft::info::Info;
use weft::{Class, Comm, Group};

pub struct Session {
    pub(crate) handle: i32,
    pub(crate) handler: Attached,
    thread_level: Vec<u8>,
}

object!(Session, 14, Session, "session");

const PROCESS_SETS: [&str; 2] = ["mpi://WORLD", "mpi://SELF"];

impl<A: Abi> Calls<A> {
    pub fn session_init(hints: Hints, handler: Arg<i32>) -> Outcome<i32> {
        let handler = Errhandler::for_kind::<A>(handler, A::SESSION_NULL)?.into();
        let asked = hints.and_then(|hints| lock(hints).get("thread_level").map(<[u8]>::to_vec));
        let levels =
            ["SINGLE", "FUNNELED", "SERIALIZED"].map(|level| format!("MPI_THREAD_{level}").into_bytes());
        let thread_level =
            asked.filter(|asked| levels.contains(asked)).unwrap_or("MPI_THREAD_MULTIPLE".into());
        crate::hangs::introduce(!levels[..2].contains(&thread_level));
        runtime::open_session(!levels.contains(&thread_level))?;
        Session::add(|handle| Session { handle, handler, thread_level })
    }

    pub fn session_finalize(place: Place<A>) -> Outcome {
        Owner::Session(Session::get(place.get(), A::SESSION_NULL)?.handle).detach()?;
        Session::free(place, A::SESSION_NULL).map(|()| runtime::close_session())
    }

    pub fn session_get_info(session: &Session) -> Outcome<i32> {
        let mut info = Info::default();
        info.set("thread_level", &*session.thread_level);
        info.set("mpi_memory_alloc_kinds", "mpi,system");
        Self::add_info(info)
    }

    pub fn session_get_num_psets(_: &Session, _: Hints) -> Outcome<usize> {
        Ok(PROCESS_SETS.len())
    }

    pub fn session_get_nth_pset(
        _: &Session,
        _: Hints,
        n: Arg<i32>,
        room: Number,
        name: TextPlace,
    ) -> Outcome {
        let found = PROCESS_SETS.get(n.natural(Class::Arg)?);
        name.write_within(
            room,
            found.ok_or_else(|| n.refuse(Class::Arg, "there are 2 process sets"))?.as_bytes(),
        )
    }

    pub fn session_get_pset_info(_: &Session, name: Arg<&[u8]>) -> Outcome<i32> {
        let mut info = Info::default();
        info.set("mpi_size", process_set(name)?.size().to_string());
        Self::add_info(info)
    }

    pub fn group_from_session_pset(_: &Session, name: Arg<&[u8]>) -> Outcome<i32> {
        Self::group_handle(process_set(name)?)
    }

    pub fn comm_create_from_group(
        group: &Group,
        tag: Arg<&[u8]>,
        _: Hints,
        handler: Arg<i32>,
    ) -> Outcome<i32> {
        let handler = Errhandler::for_kind::<A>(handler, A::COMM_NULL)?;
        Self::of_session(Self::from_group(group, tag)?, handler)
    }

    pub fn intercomm_create_from_groups(
        local: &Group,
        leader: Arg<i32>,
        remote: Arg<i32>,
        remote_leader: Arg<i32>,
        tag: Arg<&[u8]>,
        _: Hints,
        handler: Arg<i32>,
    ) -> Outcome<i32> {
        let handler = Errhandler::for_kind::<A>(handler, A::COMM_NULL)?;
        if remote.value == A::GROUP_EMPTY {
            return Ok(A::COMM_NULL);
        }
        let Some(local) = Self::from_group(local, tag)? else { return Ok(A::COMM_NULL) };
        let leader = leader.rank_below(local.size(), Class::Rank)?;
        let bridge = || -> Outcome<(Comm, usize)> {
            let remote = Group::get(remote, A::GROUP_NULL)?;
            let other = remote.world_rank(remote_leader.rank_below(remote.size(), Class::Rank)?);
            let bridge = runtime::everyone()?.reaching(remote)?;
            let apart =
                || remote_leader.refuse(Class::Group, "that process was not met with the group's others");
            bridge.group().rank_of(other).map(|other| (bridge.clone(), other)).ok_or_else(apart)
        };
        Self::of_session(Some(Self::connect(&local, leader, bridge, number_for(tag.value))?), handler)
    }

    fn from_group(group: &Group, tag: Arg<&[u8]>) -> Outcome<Option<Comm>> {
        tag.shorter_than(A::MAX_STRINGTAG_LEN as usize + 1, Class::Arg)?;
        Ok(runtime::everyone()?.reaching(group)?.create_from_members(group, number_for(tag.value))?)
    }

    fn of_session(comm: Option<Comm>, handler: Errhandler) -> Outcome<i32> {
        let Some(comm) = comm else { return Ok(A::COMM_NULL) };
        Communicator::add(|handle| Communicator::new(handle, comm).inheriting(handler, true))
    }
}

fn process_set(name: Arg<&[u8]>) -> Outcome<Group> {
    let everyone = runtime::everyone()?;
    match PROCESS_SETS.iter().position(|known| known.as_bytes().eq_ignore_ascii_case(name.value)) {
        Some(0) => Ok(everyone.group().clone()),
        Some(_) => Ok(Group::run(everyone.rank() as u32, 1)),
        None => Err(name.quoted().refuse(Class::Arg, "the process sets are mpi://WORLD and mpi://SELF")),
    }
}

/// The message tag for a string tag. It is the same on every rank, since all run one version.
fn number_for(tag: &[u8]) -> i32 {
    let mut hasher = DefaultHasher::new();
    tag.hash(&mut hasher);
    (hasher.finish() >> 33) as i32
}
