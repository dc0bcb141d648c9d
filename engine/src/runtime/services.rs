//! What a rank asks of `mpiexec` once it runs: new jobs, and names for ports.

use std::sync::Arc;

use parking_lot::Mutex;
use weft_fabrics::bridge::{Introduction, Plan};
use weft_fabrics::{Rank, Secret};
use weft_pmi::service::{Answer, Attendant, Request};

use super::Engine;
use crate::{Class, Error, Result};

/// Started by the first request of a rank whose launcher is not Weft's.
static ATTENDANT: Mutex<Option<Attendant>> = Mutex::new(None);

impl Engine {
    /// Lets this user's processes find a port by the name of a service.
    pub fn publish_name(&self, service: &[u8], port: &[u8]) -> Result<()> {
        let request = Request::Publish { service: service.into(), port: port.into() };
        self.ask_launcher(&request).map(drop).map_err(|why| Error::new(Class::Service, why))
    }

    pub fn unpublish_name(&self, service: &[u8], port: &[u8]) -> Result<()> {
        let request = Request::Unpublish { service: service.into(), port: port.into() };
        self.ask_launcher(&request).map(drop).map_err(|why| Error::new(Class::Service, why))
    }

    /// The port that was published under a service's name.
    pub fn look_up_name(&self, service: &[u8]) -> Result<Vec<u8>> {
        self.ask_launcher(&Request::LookUp { service: service.into() })
            .map_err(|why| Error::new(Class::Name, why))
    }

    pub(crate) fn ask_launcher(&self, request: &Request) -> Answer {
        let served = self.launcher.ask(|client| client.weft().map(|weft| weft.serve(request)).transpose());
        if let Some(answer) = served.map_err(|fault| fault.to_string())? {
            return answer;
        }
        match &mut *ATTENDANT.lock() {
            Some(attendant) => attendant.serve(request),
            absent => absent.insert(Attendant::start()?).serve(request),
        }
    }

    /// Waits for the jobs that this rank has spawned without Weft's launcher, and says if one failed.
    pub(super) fn dismiss_attendant(&self) -> Result<()> {
        ATTENDANT
            .lock()
            .take()
            .map_or(Ok(()), Attendant::dismiss)
            .map_err(|why| Error::new(Class::Other, why))
    }

    pub(crate) fn parent_port(&self) -> Option<String> {
        self.launcher.ask(|client| Ok(client.parent_port())).unwrap_or_default()
    }

    pub(crate) fn introduction(&self) -> Introduction {
        let (job, rank) = (self.lock().network.bridges.job(), self.rank());
        let choice = weft_settings::FABRICS.get();
        Introduction { job, rank, node: self.node_of(rank), host: self.host.clone(), choice }
    }

    pub(crate) fn plan_bridge(&self, members: Arc<[Introduction]>, place: Rank, secret: Secret) -> Plan {
        Plan { members, place, secret, alarm: self.alarm.clone(), launcher: self.launcher.clone() }
    }
}
