//! Starting other jobs, connecting to them and leaving them. Only the root's closure is called, and if it
//! fails, so does the call on every rank.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use weft_fabrics::port::{self, Port};
use weft_pmi::service::{Command, Request};

use super::Comm;
use super::meet::Line;
use crate::collective::Collective;
use crate::{Class, Error, Result};

/// How long a caller waits for an open port's program to accept, unless it says otherwise.
const CONNECT_PATIENCE: Duration = Duration::from_secs(600);

impl Comm {
    /// Waits for a group to connect to the root's open port.
    pub fn accept(&self, root: usize, port_name: impl FnOnce() -> Result<String>) -> Result<Comm> {
        self.meet(root, Class::Port, || {
            let accepted = self.engine().port(&port_name()?)?.accept(None);
            accepted.map(Line::Socket).map_err(|error| Error::new(Class::Port, error.to_string()))
        })
    }

    /// Connects to the group that accepts at a port. The root gives its name, and may say how long to wait.
    pub fn connect(
        &self,
        root: usize,
        target: impl FnOnce() -> Result<(String, Option<Duration>)>,
    ) -> Result<Comm> {
        self.meet(root, Class::Port, || {
            let (name, patience) = target()?;
            let called = port::call(&name, patience.unwrap_or(CONNECT_PATIENCE));
            // The key is most of a name, and is not for logs.
            let shown = name.splitn(4, '/').last().unwrap_or_default();
            let refuse = |error| Error::new(Class::Port, format!("cannot connect to {shown:?}: {error}"));
            called.map(Line::Socket).map_err(refuse)
        })
    }

    /// Connects this communicator of one rank to the process at the other end of a socket.
    pub fn join(&self, socket: BorrowedFd) -> Result<Comm> {
        self.meet(0, Class::Other, || {
            let joined = socket.try_clone_to_owned().and_then(port::join);
            let refuse = |error| Error::new(Class::Other, format!("cannot join over that socket: {error}"));
            joined.map(Line::Socket).map_err(refuse)
        })
    }

    /// Starts one new job that runs the root's commands, and connects to it.
    pub fn spawn(&self, root: usize, commands: impl FnOnce() -> Result<Vec<Command>>) -> Result<Comm> {
        self.meet(root, Class::Spawn, || {
            let failed = |why: String| Error::new(Class::Spawn, why);
            let commands = commands()?;
            let port = Port::open().map_err(|error| failed(format!("cannot open a port: {error}")))?;
            self.engine()
                .ask_launcher(&Request::Spawn { commands, parent: port.name().into() })
                .map_err(failed)?;
            // The new job is past its start, and is calling.
            let accepted = port.accept(Some(2 * weft_settings::HOST_TIMEOUT.get()));
            accepted
                .map(Line::Socket)
                .map_err(|error| failed(format!("the new job has not connected: {error}")))
        })
    }

    /// Connects a spawned job's world to its parents, who wait for that. Call it once.
    pub fn meet_parents(&self) -> Result<Option<Comm>> {
        let Some(parent) = self.engine().parent_port() else { return Ok(None) };
        let target = || {
            self.engine().ask_launcher(&Request::Joining).map_err(|why| Error::new(Class::Spawn, why))?;
            Ok((parent, None))
        };
        self.connect(0, target).map(Some)
    }

    /// Waits for all members to be done with this communicator. If no other leads to their jobs, either
    /// job may then end, or fail, without the other.
    pub fn disconnect(self) -> Result<()> {
        Collective::barrier(self.whole())?.run()?;
        let engine = self.engine().clone();
        let was_tied = self.0.members.tie.is_some();
        drop(self);
        if was_tied {
            engine.release_other_jobs();
            engine.await_closed_bridges();
        }
        Ok(())
    }
}
