//! The progress thread, which stands in for a program that is computing.
//!
//! While the program polls, the thread only wakes now and then to see that it does. When the program has
//! stopped polling, the thread takes the lock, which clears its bias, and sleeps on the fabrics with no
//! timer. The program's next call then goes through the mutex, which wakes the thread to watch again.

use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::Engine;
use super::station::{Bell, Station, sleep_on};

const TICK: Duration = Duration::from_millis(5);
/// The pause after serving stray packets, so that a trickle of them cannot keep interrupting the program.
const REST: Duration = Duration::from_millis(1);
/// How long a call that is under way when the alarm rings has to make the poll itself. Taking the lock from it
/// would stall a transfer for several switches of threads.
const DEFERRAL: Duration = Duration::from_millis(1);
/// How long to poll for more, once a transfer has been seen moving.
const LINGER: Duration = Duration::from_micros(50);
/// This many polls in a row that move something are a transfer, not stray packets.
const TRANSFER_POLLS: u32 = 4;

#[derive(Clone, Copy, PartialEq)]
enum Duty {
    Watch,
    /// Watch, and make the poll that the alarm has asked for unless the program does.
    Defer,
    Rest,
    /// Come straight back: the origins of one-sided calls wait for every answer.
    Hurry,
    /// Sleep on the fabrics.
    Guard,
    /// Sleep on nothing but the bell and the alarm: a thread of the program's sleeps on the fabrics.
    Stand,
}

impl Engine {
    pub(super) fn run_background(&self, bell: &Arc<Bell>) {
        let (mut duty, tick) = (Duty::Watch, TICK * self.ranks_per_cpu().min(64));
        while !self.stopping.load(Relaxed) {
            let own = [bell.descriptor(), self.alarm.as_fd().as_raw_fd()];
            let fabrics = if duty == Duty::Guard { &self.descriptors[..] } else { &[] };
            let most = match duty {
                Duty::Watch => Some(tick),
                Duty::Defer => Some(DEFERRAL),
                Duty::Rest => Some(REST),
                Duty::Hurry => Some(Duration::ZERO),
                Duty::Guard | Duty::Stand => None,
            };
            let [called, alarmed] = sleep_on(own.into_iter().chain(fabrics.iter().copied()), most);
            if called {
                bell.silence();
            }
            let rang = alarmed && self.alarm.take();
            let (polled, in_call) = (self.polled.swap(false, Relaxed), self.station.is_occupied());
            let overdue = duty == Duty::Defer && !polled;
            let (active, due) = (polled || called || in_call, rang || overdue);
            duty = if rang && in_call && !overdue {
                Duty::Defer
            } else if active && !due {
                Duty::Watch
            } else {
                self.station.visit(|station| self.stand_in(station, bell, active, due))
            };
        }
    }

    /// Ticks are spaced out by this, or those of a crowded node's ranks would take up its CPUs.
    fn ranks_per_cpu(&self) -> u32 {
        if !self.crowded() {
            return 1;
        }
        let mates = self.nodes.iter().filter(|&&node| node == self.node_of(self.rank())).count();
        let cpus = rustix::thread::sched_getaffinity(None).map_or(1, |allowed| allowed.count());
        (mates as u32).div_ceil(cpus.max(1))
    }

    fn stand_in(&self, station: &mut Station, bell: &Arc<Bell>, active: bool, due: bool) -> Duty {
        if !station.sleepers.is_empty() {
            if due {
                station.wake_sleepers();
            }
            station.parked = Some(bell.clone());
            return Duty::Stand;
        }
        if active {
            station.progress();
            return Duty::Watch;
        }
        let moved = self.serve(station);
        self.plead_if_needy(station);
        if moved || !station.network.arm() {
            let has_guests = station.protocol.windows.as_ref().is_some_and(|windows| windows.has_guests());
            return if has_guests { Duty::Hurry } else { Duty::Rest };
        }
        station.parked = Some(bell.clone());
        Duty::Guard
    }

    /// Polls until things stop moving or the program wants the lock. Returns whether anything moved.
    fn serve(&self, station: &mut Station) -> bool {
        let (mut moves, mut last_move) = (0, Instant::now());
        loop {
            if station.progress() {
                (moves, last_move) = (moves + 1, Instant::now());
            } else if moves < TRANSFER_POLLS || last_move.elapsed() > LINGER {
                break;
            }
            if self.station.is_wanted() {
                break;
            }
        }
        self.check_fault(station);
        moves > 0
    }
}
