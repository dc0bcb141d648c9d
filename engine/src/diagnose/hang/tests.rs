//! The proof over the seeded network: it ends every job that is stuck, and no other.

use std::time::{Duration, Instant};

use weft_fabrics::Footprint;
use weft_fabrics::sim::{Model, Outage};
use weft_watch::{Ask, Picture, Sum};

use super::relay::{Family, Relay};
use crate::sim::{Sim, Weather};
use crate::{ANY_SOURCE, Buffer, Envelope, Lane, Mode, Rank, Request};

const LONGEST: usize = 20_000;

#[derive(Clone, Copy)]
enum Call {
    Send { dest: Rank, tag: i32, len: usize, mode: Mode },
    Receive { source: i32, tag: i32 },
}

/// A rank that makes its blocking calls in turn, and then waits for the others.
struct Player {
    lane: Lane,
    relay: Relay,
    ask: Option<Ask>,
    calls: Vec<Call>,
    done: usize,
    request: Option<Request>,
    memory: Vec<u8>,
    /// Until then its threads are stopped.
    wakes: usize,
}

impl Player {
    /// Returns whether it is blocked.
    fn play(&mut self) -> bool {
        self.lane.progress();
        let Some(&call) = self.calls.get(self.done) else { return true };
        let Some(request) = self.request else {
            let (envelope, rank) =
                (|source, tag| Envelope { context: 0, source, tag }, self.lane.network.rank());
            // SAFETY: the memory is this call's until it completes, and outlives the last poll.
            let buffer = unsafe { Buffer::writing(&mut self.memory) };
            let started = match call {
                Call::Send { dest, tag, len, mode } => {
                    self.lane.isend(dest, envelope(rank as i32, tag), buffer.slice(0, len), mode)
                }
                Call::Receive { source, tag } => self.lane.irecv(envelope(source, tag), buffer),
            };
            self.request = Some(started.unwrap());
            return false;
        };
        if self.lane.reap(request).is_some() {
            (self.request, self.done) = (None, self.done + 1);
        }
        self.request.is_some()
    }

    /// As the watcher does: the waiter looks again, and then the lane is read.
    fn answer(&mut self, now: Instant) {
        let (rank, size) = (self.lane.network.rank(), self.lane.network.size());
        if let Some(ask) = self.ask
            && self.play()
            && let Some(standing) = self.lane.standing(size)
        {
            let mut sum = Sum::of_rank((rank, self.done, standing.steps), standing.tally, None);
            sum.pictures
                .extend(ask.with_pictures.then(|| Picture::plain(rank, String::new(), &"x".repeat(1500))));
            self.ask = None;
            self.relay.answer(sum, now);
        }
    }
}

/// Calls that all complete, unless some are then dropped or exchanged.
fn scripts(size: u32, random: &mut fastrand::Rng) -> Vec<Vec<Call>> {
    let mut scripts = vec![Vec::new(); size as usize];
    for _ in 0..random.usize(1..24) {
        let source = random.u32(..size);
        let (dest, tag) = ((source + random.u32(1..size)) % size, random.i32(..3).rem_euclid(3));
        let (len, mode) = (
            random.usize(..LONGEST) >> random.u8(..10),
            [Mode::Standard, Mode::Synchronous][random.usize(..2)],
        );
        scripts[source as usize].push(Call::Send { dest, tag, len, mode });
        scripts[dest as usize].push(Call::Receive {
            source: if random.u8(..8) == 0 { ANY_SOURCE } else { source as i32 },
            tag,
        });
    }
    for _ in 0..random.u8(..3) {
        let script = &mut scripts[random.usize(..size as usize)];
        if random.bool() { random.shuffle(script) } else { _ = script.pop() }
    }
    scripts
}

/// Returns whether any call was left undone.
fn play_out(seed: u64) -> bool {
    let mut random = fastrand::Rng::with_seed(seed);
    let size = if random.u8(..20) == 0 { random.u32(18..40) } else { random.u32(2..6) };
    let weather = Weather { delay: [random.u8(..70), 90][random.usize(..2)], ..Weather::random(seed) };
    let footprint = Footprint { shared: 0, per_connection: 0, connections: usize::MAX };
    let sim =
        Sim::with_fabrics(size, seed, weather, &[Model { name: "sim", limits: weather.limits, footprint }]);
    let per_node = random.u32(1..=size);
    let mut players = Vec::from_iter((0..).zip(scripts(size, &mut random)).map(|(rank, calls)| Player {
        lane: Lane::new(sim.network(rank)),
        relay: Relay::new(Family::new(rank, size, |rank| rank - rank % per_node), size),
        ask: Some(Ask::FIRST),
        calls,
        done: 0,
        request: None,
        memory: vec![0; LONGEST],
        wakes: 0,
    }));

    let (mut now, mut cuts) = (Instant::now(), 2);
    let outage = random.usize(..100)..random.usize(100..3000);
    let finding = (0..2_000_000).find_map(|turn| {
        now += Duration::from_secs(1);
        sim.wait(Duration::from_micros(100));
        if cuts > 0 && random.u8(..100) == 0 {
            cuts -= 1;
            sim.cut(0, random.u32(..size), random.u32(..size), None);
        }
        // Mostly the waves do not cross this link, and go round many times while it holds a message up.
        if turn == outage.start && size > 2 {
            sim.cut(0, size - 2, size - 1, Some(Outage::Silent));
        } else if turn == outage.end {
            sim.mend();
        }
        let player = Some(&mut players[random.usize(..size as usize)]).filter(|it| it.wakes <= turn)?;
        match random.u8(..100) {
            0 => player.wakes = turn + random.usize(..300),
            1..20 => _ = player.play(),
            _ => player.answer(now),
        }
        player.ask = player.relay.exchange(&mut player.lane, now).or(player.ask);
        player.relay.finding.take()
    });
    let finding = finding.expect("a job that goes no further is found out");
    assert!(finding.is_final && finding.text.contains(&format!("ranks 0-{}: xxx", size - 1)));

    let progress = |players: &[Player]| Vec::from_iter(players.iter().map(|player| player.done));
    let before = progress(&players);
    sim.mend();
    for _ in 0..400 {
        sim.wait(Duration::from_millis(10));
        players.iter_mut().for_each(|player| _ = (player.lane.protocol.absorb(usize::MAX), player.play()));
    }
    assert_eq!(progress(&players), before, "the job could go on");
    players.iter().any(|player| player.done < player.calls.len())
}

#[test]
fn a_job_is_ended_when_it_can_go_no_further_and_never_before() {
    let seeds = if std::env::var_os("WEFT_TEST_FULL").is_some() { 3_000 } else { 300 };
    let stuck =
        (0..seeds).inspect(|seed| println!("seed {seed}")).filter(|&seed| play_out(seed)).count() as u64;
    assert!((seeds / 5..seeds * 4 / 5).contains(&stuck), "{stuck} of {seeds} programs were wrong");
}
