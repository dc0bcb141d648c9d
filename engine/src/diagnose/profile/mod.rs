//! The profiler. Each rank keeps a `tally` of its calls. At the end these are merged into one `digest`, from
//! which rank 0 makes the `numbers` and the `report`. `docs/profiling.md` says what the figures mean.

mod digest;
mod numbers;
mod report;
mod tally;
#[cfg(test)]
mod tests;

use std::hash::BuildHasher;
use std::path::Path;
use std::time::{Instant, SystemTime};

use parking_lot::{Mutex, MutexGuard};
use weft_settings::ProfileFiles;

use self::digest::Digest;
use self::numbers::Numbers;
pub use self::tally::Tally;
use crate::{Class, Comm, Engine, Error, Predefined, Request, Result, Status};

/// Threads that use different communicators, or none, seldom meet at one of this many locks.
const SHARDS: usize = 16;
/// A time in a collective travels with its rank in these low bits.
const RANK_BITS: u32 = 20;

pub struct Profiler {
    /// Made at the start, since at the end a wrong program's collective could match its making.
    world: Comm,
    files: ProfileFiles,
    /// The names of the functions, by number.
    functions: Vec<&'static str>,
    began: Instant,
    date: SystemTime,
    tallies: [Mutex<Tally>; SHARDS],
}

impl Profiler {
    /// Nothing, unless `WEFT_PROFILE` asks. If the profile could not be written, this ends the job.
    pub fn start(world: &Comm, functions: impl Iterator<Item = &'static str>) -> Option<Self> {
        // The program may change its directory.
        let files = weft_settings::PROFILE.get()?.anchored();
        let files = if world.engine().parent_port().is_some() { files.of_spawned_job() } else { files };
        if let Some(Err(problem)) = (world.rank() == 0).then(|| files.check()) {
            world.engine().abort(2, &format!("rank 0 on {}: {problem}", world.engine().host()));
        }
        let world = world.duplicate().unwrap_or_else(|error| world.engine().abort(1, &error.to_string()));
        let (began, date) = (Instant::now(), SystemTime::now());
        Some(Self { world, files, functions: functions.collect(), began, date, tallies: Default::default() })
    }

    /// Where to count. All that concerns a communicator must have its context for the key.
    #[inline]
    pub fn tally(&self, key: u64) -> MutexGuard<'_, Tally> {
        self.tallies[foldhash::fast::FixedState::default().hash_one(key) as usize % SHARDS].lock()
    }

    /// Notes a collective that no rank can leave before the last has come. That one spends the least time in
    /// it, so the ranks compare their times, in batches, and need no common clock.
    pub fn met(&self, comm: &Comm, nanoseconds: u64) -> Result<()> {
        let Some(own) = self.tally(comm.context()).add_meeting(comm, nanoseconds) else { return Ok(()) };
        let rank = u64::from(comm.engine().rank());
        let mut least =
            Vec::from_iter(own.iter().map(|&time| time.min(u64::MAX >> RANK_BITS) << RANK_BITS | rank));
        comm.allreduce(&mut least, Predefined::Min)?;
        let mut tally = self.tally(comm.context());
        for (own, least) in own.into_iter().zip(least) {
            tally.waited((least % (1 << RANK_BITS)) as u32, own - (least >> RANK_BITS));
        }
        Ok(())
    }

    /// Gathers the counts and writes the profile. Every rank calls it.
    pub fn finish(&self, threads: u32) -> Result<()> {
        let (world, elapsed) = (&self.world, self.began.elapsed());
        let tallies = self.tallies.iter().map(|tally| std::mem::take(&mut *tally.lock()));
        let digest = Digest::of_rank(world.engine(), Tally::sum(tallies), &self.functions, elapsed, threads);
        let Some(digest) = gather(world, digest)? else { return Ok(()) };
        let command = Vec::from_iter(std::env::args_os().map(|word| word.to_string_lossy().into_owned()));
        let numbers = Numbers::new(digest, command, self.date);
        let (summary, json) = (report::summary(&numbers), miniserde::json::to_string(&numbers) + "\n");
        let (page, json_file) = (self.files.page(), self.files.numbers());
        let write = |path: &Path, text| {
            std::fs::write(path, text).map_err(|error| format!("could not write {}: {error}", path.display()))
        };
        let outcome = write(page, report::page(numbers)).and(write(&json_file, json));
        let outcome = outcome.map_or_else(
            |problem| problem,
            |()| format!("wrote {} and {}", page.display(), json_file.display()),
        );
        let host = world.engine().host().escape_debug();
        world.engine().warn(ProfileFiles::TOPIC, &format!("{summary}weft: rank 0 on {host} {outcome}"));
        Ok(())
    }
}

impl Engine {
    /// Waits until a request is over, and leaves it as it is. Returns its status, unless it was over already.
    pub fn outwait(&self, request: Request) -> Option<Status> {
        let mut looks = 0u64;
        let status = self.owner(request).wait_until(|lane| {
            looks += 1;
            lane.peek(request)
        });
        (looks > 1).then_some(status)
    }
}

/// Merges up a binomial tree, so that no rank talks to many. Rank 0 gets the whole.
fn gather(comm: &Comm, mut digest: Digest) -> Result<Option<Digest>> {
    let rank = comm.rank();
    for step in (0..usize::BITS).map(|bit| 1 << bit).take_while(|&step| step < comm.size()) {
        if rank & step != 0 {
            let bytes = borsh::to_vec(&digest).expect("a vector takes any bytes");
            return comm.send_slice(&bytes, (rank - step) as i32, 0).map(|()| None);
        } else if rank + step < comm.size() {
            let (bytes, _) = comm.recv_vec::<u8>((rank + step) as i32, 0)?;
            let damaged = |error| Error::new(Class::Intern, format!("a rank's profile is damaged: {error}"));
            digest.append(borsh::from_slice(&bytes).map_err(damaged)?);
        }
    }
    Ok(Some(digest))
}
