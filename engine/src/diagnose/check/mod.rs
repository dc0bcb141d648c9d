//! The checker, which finds a program's mistakes in using MPI.
//!
//! Its state lives in the lane, so that it sees each message as it is matched. A message carries a *mark*,
//! which stands for the call that sent it; [`notes`] tell its receiver what each mark means.

mod buffers;
mod collectives;
mod ending;
mod findings;
mod holding;
mod messages;
mod notes;
mod objects;
mod origins;
mod pattern;
mod requests;

use std::sync::Arc;

pub use self::collectives::{Entered, Types};
pub use self::findings::{ERROR_STATUS, has_found_errors};
pub use self::messages::{Data, Incoming, Outgoing, Transfer};
pub use self::objects::Kind;
pub(crate) use self::origins::Mark;
pub use self::origins::Site;
pub use self::requests::{Awaited, Patience};
use crate::{Comm, Engine, Lane, Result};

/// What a rank's calls go through when they are checked. The rank has one lane.
pub struct Check {
    engine: Arc<Engine>,
}

pub(crate) struct Checker {
    findings: findings::Findings,
    origins: origins::Origins,
    pub(crate) mail: notes::Mail,
    receives: messages::Receives,
    holds: holding::Holds,
    buffers: buffers::Buffers,
    requests: requests::Requests,
    collectives: collectives::Collectives,
    objects: objects::Objects,
    ending: ending::Ending,
    /// The program's latest call.
    latest: Site,
}

impl Check {
    /// Every rank calls it. `name_of` gives the name of the communicator with a context, if it has one.
    pub fn start(world: &Comm, name_of: fn(u64) -> Option<String>) -> Result<Self> {
        let engine = world.engine();
        engine.lock().protocol.checker = Some(Box::new(Checker {
            findings: findings::Findings::new(engine.clone(), name_of),
            origins: Default::default(),
            mail: Default::default(),
            receives: Default::default(),
            holds: Default::default(),
            buffers: Default::default(),
            requests: Default::default(),
            collectives: Default::default(),
            objects: Default::default(),
            ending: Default::default(),
            latest: Site { call: "MPI_Init", address: 0 },
        }));
        // No note may reach a rank that has no checker yet.
        world.barrier()?;
        Ok(Self { engine: engine.clone() })
    }

    /// Whether a peer is in this job. Those of other jobs may run unchecked.
    fn is_in_job(&self, peer: crate::Rank) -> bool {
        peer < self.engine.size()
    }
}

impl Lane {
    #[inline(always)]
    fn checker(&mut self) -> &mut Checker {
        self.protocol.checker()
    }
}
