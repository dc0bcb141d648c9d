//! What each rank publishes about its network fabrics, and what the job's ranks make of it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::paths::World;
use crate::{Directory, Fault, Job, Rank};

/// A host, and for each of the job's network fabrics its card, or else whether it is broken and why.
type Published = (String, Vec<Result<Vec<u8>, (bool, String)>>);

fn key(rank: Rank) -> String {
    format!("weft-card-{rank}")
}

pub fn damaged(key: &str) -> Fault {
    Fault::Broken(format!("the launcher returned a damaged value for {key}"))
}

pub struct Cards {
    job: Job,
    directory: Arc<dyn Directory>,
    /// Which of the job's network fabrics are open on this rank.
    open: Vec<bool>,
    began: Instant,
}

impl Cards {
    /// Publishes this rank's cards, which others can read after a fence.
    pub fn publish(
        job: &Job,
        directory: Arc<dyn Directory>,
        own: Vec<Result<Vec<u8>, Fault>>,
    ) -> Result<Self, Fault> {
        let open = own.iter().map(Result::is_ok).collect();
        let explain = |fault: Fault| (matches!(fault, Fault::Broken(_)), fault.to_string());
        let published: Published =
            (job.host.clone(), own.into_iter().map(|card| card.map_err(explain)).collect());
        directory.put(&key(job.rank), &borsh::to_vec(&published).expect("a vector takes any bytes"))?;
        Ok(Self { job: job.clone(), directory, open, began: Instant::now() })
    }

    fn read(&self, rank: Rank) -> Result<Published, Fault> {
        let published = borsh::from_slice::<Published>(&self.directory.get(&key(rank))?).ok();
        published.filter(|(_, cards)| cards.len() == self.open.len()).ok_or_else(|| damaged(&key(rank)))
    }

    /// One line for each of the fabrics `names` that some rank lacks. It is worth a warning if a device is
    /// unusable, or if other ranks have the fabric.
    pub fn survey(&self, names: &[&str]) -> Result<Vec<Fault>, Fault> {
        let mut lacking = vec![Vec::new(); names.len()];
        for rank in 0..self.job.size {
            let (host, cards) = self.read(rank)?;
            for (list, card) in lacking.iter_mut().zip(cards) {
                list.extend(card.err().map(|(broken, why)| (broken, rank, host.clone(), why)));
            }
        }
        let line = |(name, list): (&&str, Vec<(bool, Rank, String, String)>)| {
            let (broken, rank, host, why) = list.iter().find(|(broken, ..)| *broken).or(list.first())?;
            let who = match list.len() {
                1 => format!("rank {rank} on {host} does"),
                all if all == self.job.size as usize => format!("rank {rank} on {host} and all others do"),
                some => format!("rank {rank} on {host} and {} more do", some - 1),
            };
            let matters = *broken || list.len() < self.job.size as usize;
            Some((if matters { Fault::Broken } else { Fault::Absent })(format!(
                "{who} not use {name}: {why}"
            )))
        };
        Ok(names.iter().zip(lacking).filter_map(line).collect())
    }
}

impl World for Cards {
    fn cards(&mut self, peer: Rank) -> Result<Vec<Option<Vec<u8>>>, Fault> {
        let (_, cards) = self.read(peer)?;
        Ok(cards.into_iter().zip(&self.open).filter(|(_, open)| **open).map(|(card, _)| card.ok()).collect())
    }

    fn name(&mut self, rank: Rank) -> String {
        self.read(rank).map_or(format!("rank {rank}"), |(host, _)| format!("rank {rank} on {host}"))
    }

    fn warn(&mut self, topic: &str, text: &str) {
        self.directory.warn(topic, text);
    }

    fn now(&self) -> Duration {
        self.began.elapsed()
    }

    fn wake_within(&self, delay: Duration) {
        self.job.alarm.within(delay);
    }
}
