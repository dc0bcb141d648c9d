//! Answers what ranks ask of the front: new jobs, and names for ports.

use std::io;

use anyhow::Result;
use weft_pmi::service::{Answer, Command, Request};

use super::offspring::{self, Parent};
use super::{Front, Running};
use crate::job::Lineage;
use crate::message::Down;
use crate::report::{self, Cause};

#[derive(Clone, Copy)]
pub enum Asker {
    Rank {
        job: u32,
        rank: u32,
    },
    /// The process that started this `mpiexec` to attend it.
    Patron,
}

impl Front<'_> {
    pub(super) fn serve(&mut self, asker: Asker, request: Request) -> io::Result<()> {
        let answer = match (request, asker) {
            (Request::Spawn { commands, parent }, _) => match self.spawn(asker, commands, parent) {
                Ok(()) => return Ok(()),
                Err(error) => Err(format!("{error:#}")),
            },
            (Request::Joining, Asker::Rank { job, .. }) => {
                if let Some(parent) = self.jobs.get_mut(&job).and_then(|running| running.awaited_by.take()) {
                    self.answer(parent, Ok(Vec::new()));
                }
                Ok(Vec::new())
            }
            (Request::Publish { service, port }, _) => self.names.publish(service, port),
            (Request::Unpublish { service, port }, _) => self.names.unpublish(&service, &port),
            (Request::LookUp { service }, _) => self.names.look_up(&service),
            (Request::Leave, Asker::Patron) => {
                self.patron_is_leaving = true;
                return Ok(());
            }
            (Request::Joining | Request::Leave, _) => {
                Err("that request is not for this process to make".into())
            }
        };
        self.answer(asker, answer);
        self.names.trouble.take().map_or(Ok(()), |text| self.sinks.add_own(&report::line(text)))
    }

    pub(super) fn answer(&mut self, asker: Asker, answer: Answer) {
        match (asker, &mut self.patron) {
            (Asker::Rank { job, rank }, _) => self.orders.give_one(job, &Down::Served { rank, answer }),
            (Asker::Patron, Some(link)) => {
                link.queue(&answer);
                // Reading will tell if it is gone.
                _ = link.wait_until_flushed();
            }
            (Asker::Patron, None) => {}
        }
    }

    pub(super) fn hear_patron(&mut self) -> io::Result<()> {
        let reading = self.patron.as_mut().map_or(Ok(()), |link| link.fill());
        while let Some(request) = self.patron.as_mut().and_then(|link| link.take().ok()?) {
            self.serve(Asker::Patron, request)?;
        }
        if reading.is_err() {
            self.patron = None;
            self.orders.give(&Down::Interrupt(Cause::ParentGone, libc::SIGTERM));
        }
        Ok(())
    }

    fn spawn(&mut self, asker: Asker, commands: Vec<Command>, parent_port: String) -> Result<()> {
        anyhow::ensure!(!self.orders.were_interrupted(), "mpiexec is ending its jobs");
        let asking = match asker {
            Asker::Rank { job, rank } => self.jobs.get(&job).map(|running| (&running.job, rank)),
            Asker::Patron => None,
        };
        let parent = Parent {
            options: self.options,
            program: asking.map(|(job, rank)| &job.programs[job.appnum(rank)]),
            universe_size: asking.map(|(job, _)| job.universe_size),
            running: self.jobs.values().map(|running| running.job.size).sum::<u32>()
                + u32::from(self.patron.is_some()),
        };
        self.jobs_spawned += 1;
        let number = self.jobs_spawned;
        let (job, map) = parent.describe(commands, Lineage { number, parent_port })?;
        let first_source = self.sinks.enrol(number, &map)?;
        let (agent, socket) = offspring::start_agent()?;
        let (host, shares) = (map.local.host.clone(), [map.local].into_iter().chain(map.remote).collect());
        self.orders.add(number, super::link_over(&socket)?, Some(&Down::Start(job.clone().into(), shares)));
        let running = Running::new(job, host, agent, socket, first_source)?;
        self.jobs.insert(number, Running { awaited_by: Some(asker), ..running });
        Ok(())
    }
}
