//! Partitioned sends and receives.

use crate::argument::Numbers;
use crate::calls::info::Hints;
use crate::data::Side;
use crate::failure::{Outcome, lock};
use crate::requests::{self, blame};
use crate::{Abi, Arg, Calls, runtime};
use std::collections::BTreeMap;
use std::sync::Mutex;
use weft::{Class, Comm, Partitions, Request};

/// By request handle. Freeing a request does not come here, so that it stays cheap for every other kind.
static PARTITIONS: Mutex<BTreeMap<i32, Partitions>> = Mutex::new(BTreeMap::new());

fn register((request, partitions): (Request, Partitions)) -> i32 {
    let (handle, mut all) = (requests::handle(request), lock(&PARTITIONS));
    if all.len().is_power_of_two() {
        all.retain(|_, partitions| partitions.exist());
    }
    all.insert(handle, partitions);
    handle
}

fn find(request: Arg<i32>) -> Outcome<Partitions> {
    let found = lock(&PARTITIONS).get(&request.value).cloned();
    found.ok_or_else(|| request.refuse_handle(Class::Request, "no partitioned request has that handle"))
}

fn ready(request: Arg<i32>, partitions: impl IntoIterator<Item = i64>) -> Outcome {
    find(request)?.ready(runtime::engine()?, partitions).map_err(|error| blame(request, error, None))
}

impl<A: Abi> Calls<A> {
    pub fn psend_init(
        (each, count): (Side<A>, usize),
        dest: i32,
        tag: i32,
        comm: &Comm,
        _: Hints,
    ) -> Outcome<i32> {
        Ok(register(comm.psend_init(each.times(count)?.buffer()?, count, dest, tag)?))
    }

    pub fn precv_init(
        (each, count): (Side<A>, usize),
        source: i32,
        tag: i32,
        comm: &Comm,
        _: Hints,
    ) -> Outcome<i32> {
        Ok(register(comm.precv_init(each.times(count)?.buffer()?, count, source, tag)?))
    }

    pub fn pready(partition: Arg<i32>, request: Arg<i32>) -> Outcome {
        ready(request, [partition.value.into()])
    }

    pub fn pready_range(low: Arg<i32>, high: Arg<i32>, request: Arg<i32>) -> Outcome {
        ready(request, low.value.into()..=high.value.into())
    }

    pub fn pready_list(length: usize, partitions: Numbers, request: Arg<i32>) -> Outcome {
        partitions.expect(length)?;
        ready(request, (0..length).map(|at| partitions.get(at)))
    }

    pub fn parrived(request: Arg<i32>, partition: Arg<i32>) -> Outcome<bool> {
        if request.value == A::REQUEST_NULL {
            return Ok(true);
        }
        find(request)?
            .arrived(runtime::engine()?, partition.value.into())
            .map_err(|error| blame(request, error, None))
    }
}
