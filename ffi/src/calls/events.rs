//! A descriptor for event loops, which wait on MPI and on other things at once.

use crate::failure::{Outcome, lock};
use crate::{Abi, Calls, runtime};
use std::sync::{Arc, Mutex};
use weft::EventDescriptor;

static DESCRIPTOR: Mutex<Option<Arc<EventDescriptor>>> = Mutex::new(None);

fn descriptor() -> Outcome<Arc<EventDescriptor>> {
    let engine = runtime::everyone()?.engine();
    match &mut *lock(&DESCRIPTOR) {
        Some(descriptor) => Ok(descriptor.clone()),
        none => Ok(none.insert(Arc::new(EventDescriptor::new(engine)?)).clone()),
    }
}

impl<A: Abi> Calls<A> {
    pub fn event_fd() -> Outcome<i32> {
        Ok(std::os::fd::AsRawFd::as_raw_fd(&*descriptor()?))
    }

    pub fn event_arm() -> Outcome {
        Ok(descriptor()?.arm()?)
    }
}
