//! Making, describing and freeing communicators.

use crate::argument::{Place, clip};
use crate::calls::buffers::Owner;
use crate::calls::info::Hints;
use crate::communicator::Communicator;
use crate::failure::{Outcome, lock};
use crate::registry::Object;
use crate::{Abi, Arg, Calls, Failure, requests, runtime};
use weft::{Class, Comm, Engine, Group};

/// The name of a node as a hardware resource.
pub(crate) const NODE: &str = "hwloc://Machine";

impl<A: Abi> Calls<A> {
    pub fn comm_rank(comm: &Comm) -> Outcome<usize> {
        Ok(comm.rank())
    }

    pub fn comm_size(comm: &Comm) -> Outcome<usize> {
        Ok(comm.size())
    }

    pub fn comm_group(comm: &Comm) -> Outcome<i32> {
        Self::group_handle(comm.group().clone())
    }

    pub fn comm_compare(comm: &Comm, other: &Comm) -> Outcome<i32> {
        Ok(Self::likeness(comm.compare(other)))
    }

    pub fn comm_test_inter(comm: &Comm) -> Outcome<bool> {
        Ok(comm.is_inter())
    }

    pub fn comm_remote_size(comm: &Comm) -> Outcome<usize> {
        Ok(remote_group(comm)?.size())
    }

    pub fn comm_remote_group(comm: &Comm) -> Outcome<i32> {
        Self::group_handle(remote_group(comm)?.clone())
    }

    pub fn comm_set_name(comm: &Communicator, name: Arg<&[u8]>) -> Outcome {
        *lock(&comm.labels.name) = clip(name.value, A::MAX_OBJECT_NAME);
        Ok(())
    }

    pub fn comm_get_name(comm: Arg<i32>) -> Outcome<Vec<u8>> {
        if comm.value == A::COMM_NULL {
            return Ok("MPI_COMM_NULL".into());
        }
        Ok(lock(&Communicator::checked::<A>(comm)?.labels.name).clone())
    }

    pub fn comm_set_info(_: &Comm, _: Hints) -> Outcome {
        Ok(())
    }

    /// The standard asks for the hints that are in use, and none is.
    pub fn comm_get_info(_: &Comm) -> Outcome<i32> {
        Self::info_create()
    }

    pub fn comm_dup(comm: &Communicator) -> Outcome<i32> {
        Self::copy_attributes(comm, Self::child(comm, Some(comm.duplicate()?))?)
    }

    pub fn comm_dup_with_info(comm: &Communicator, _: Hints) -> Outcome<i32> {
        Self::comm_dup(comm)
    }

    pub fn comm_idup(comm: &Communicator) -> Outcome<(i32, i32)> {
        let (pending, request) = comm.start_duplicate()?;
        let child = Self::adopt(comm, |handle| Communicator::pending(handle, Some(pending)))?;
        let child = Self::copy_attributes(comm, child).inspect_err(|_| _ = comm.engine().free(request))?;
        Ok((child, requests::handle(request)))
    }

    pub fn comm_idup_with_info(comm: &Communicator, _: Hints) -> Outcome<(i32, i32)> {
        Self::comm_idup(comm)
    }

    pub fn comm_create(comm: &Communicator, group: &Group) -> Outcome<i32> {
        Self::child(comm, comm.create(group)?)
    }

    pub fn comm_create_group(comm: &Communicator, group: &Group, tag: i32) -> Outcome<i32> {
        Self::child(comm, comm.create_from_members(group, tag)?)
    }

    pub fn comm_split(comm: &Communicator, colour: Arg<i32>, key: Arg<i32>) -> Outcome<i32> {
        let colour = Self::defined(colour).map(|_| colour.natural(Class::Arg)).transpose()?;
        Self::child(comm, comm.split(colour.map(|colour| colour as u32), key.value)?)
    }

    pub fn comm_split_type(comm: &Communicator, kind: Arg<i32>, key: Arg<i32>, hints: Hints) -> Outcome<i32> {
        // A node's shared memory is the only resource that Weft splits by. For any other, a rank gets no
        // communicator, as the standard allows.
        let is_node = |name: &[u8]| name == b"mpi_shared_memory" || name == NODE.as_bytes();
        let names_node = hints.is_some_and(|it| lock(it).get("mpi_hw_resource_type").is_some_and(is_node));
        let takes_part = kind.among(&[
            (A::COMM_TYPE_SHARED, true),
            (A::COMM_TYPE_HW_GUIDED, names_node),
            (A::COMM_TYPE_RESOURCE_GUIDED, names_node),
            (A::COMM_TYPE_HW_UNGUIDED, false),
            (A::UNDEFINED, false),
        ])?;
        Self::child(comm, comm.split_by_node(takes_part, key.value)?)
    }

    pub fn intercomm_create(
        local: &Communicator,
        leader: usize,
        peer: Arg<i32>,
        remote_leader: Arg<i32>,
        tag: i32,
    ) -> Outcome<i32> {
        let bridge = || -> Outcome<(Comm, usize)> {
            Ok((Comm::clone(Communicator::checked::<A>(peer)?), remote_leader.natural(Class::Rank)?))
        };
        Self::child(local, Some(Self::connect(local, leader, bridge, tag)?))
    }

    /// Only the leader works out the `bridge`.
    pub(crate) fn connect(
        local: &Comm,
        leader: usize,
        bridge: impl FnOnce() -> Outcome<(Comm, usize)>,
        tag: i32,
    ) -> Outcome<Comm> {
        let bridge = (local.rank() == leader).then(bridge).transpose();
        // A leader with bad arguments still takes part, so that its group fails instead of waiting.
        let made = local.connect_groups(
            leader,
            bridge.iter().flatten().map(|(comm, rank)| (comm, *rank)).next(),
            tag,
        );
        bridge?;
        Ok(made?)
    }

    pub fn intercomm_merge(comm: &Communicator, high: bool) -> Outcome<i32> {
        Self::child(comm, Some(comm.merge(high)?))
    }

    pub fn comm_free(place: Place<A>) -> Outcome {
        let comm = Communicator::checked::<A>(place.get())?;
        if [A::COMM_WORLD, A::COMM_SELF].contains(&comm.handle) {
            return Err(Communicator::refuse_to_free(place.get()));
        }
        comm.labels.attributes.clear(comm.handle)?;
        if let Some(comm) = comm.if_ready() {
            Owner::Comm(comm.context()).detach()?;
        }
        Self::forget_parents(comm.handle);
        Communicator::free(place, A::COMM_NULL)?;
        runtime::engine().map(Engine::release_other_jobs)
    }

    pub fn comm_disconnect(place: Place<A>) -> Outcome {
        let comm = Comm::clone(Communicator::checked::<A>(place.get())?);
        Self::comm_free(place)?;
        Owner::Comm(comm.context()).flush()?;
        Ok(comm.disconnect()?)
    }

    /// The handle for what a constructor made of `parent`.
    pub(crate) fn child(parent: &Communicator, child: Option<Comm>) -> Outcome<i32> {
        child.map_or(Ok(A::COMM_NULL), |child| Self::adopt(parent, |handle| Communicator::new(handle, child)))
    }

    fn adopt(parent: &Communicator, make: impl FnOnce(i32) -> Communicator) -> Outcome<i32> {
        let handler = parent.handler.get();
        Communicator::add(|handle| make(handle).inheriting(handler, parent.of_session))
    }

    fn copy_attributes(parent: &Communicator, child: i32) -> Outcome<i32> {
        let made = Communicator::find(child).expect("the child was just added");
        parent
            .labels
            .copy_attributes(parent.handle, &made.labels, child)
            .inspect_err(|_| Communicator::release(child))
    }
}

fn remote_group(comm: &Comm) -> Outcome<&Group> {
    comm.remote_group().ok_or_else(|| Failure::new(Class::Comm, "comm is not an intercommunicator"))
}
