//! The way to the root agent of every running job, for either of the front's threads.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::link::Link;
use crate::message::Down;

#[derive(Clone, Default)]
pub struct Orders(Arc<Mutex<Agents>>);

#[derive(Default)]
struct Agents {
    /// By the job's number.
    links: BTreeMap<u32, Link>,
    /// It holds for jobs that start later, too.
    interruption: Option<Down>,
}

fn send(link: &mut Link, order: &Down) {
    link.queue(order);
    // Reading will tell if the agent is gone.
    _ = link.wait_until_flushed();
}

impl Orders {
    fn agents(&self) -> MutexGuard<'_, Agents> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add(&self, job: u32, mut link: Link, first: Option<&Down>) {
        let mut agents = self.agents();
        first.into_iter().chain(&agents.interruption).for_each(|order| send(&mut link, order));
        agents.links.insert(job, link);
    }

    pub fn remove(&self, job: u32) {
        self.agents().links.remove(&job);
    }

    /// To every job.
    pub fn give(&self, order: &Down) {
        let mut agents = self.agents();
        if let Down::Interrupt(..) = order {
            agents.interruption = Some(order.clone());
        }
        agents.links.values_mut().for_each(|link| send(link, order));
    }

    pub fn give_one(&self, job: u32, order: &Down) {
        if let Some(link) = self.agents().links.get_mut(&job) {
            send(link, order);
        }
    }

    pub fn were_interrupted(&self) -> bool {
        self.agents().interruption.is_some()
    }
}
