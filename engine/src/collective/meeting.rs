//! How the ranks of a node come by boards, or agree to do without.

use std::ptr::NonNull;
use std::sync::{Arc, MutexGuard, PoisonError};

use super::algorithm::allgather;
use super::board::{BOARD_BYTES, Boards, Member};
use super::call::{Call, Lists};
use super::execute::{Cursor, Executor, Pause};
use super::op::{Line, grow};
use super::planner::Planner;
use super::schedule::{Area, Schedule, Span};
use super::shape::Operation;
use super::team::Reach;
use super::venue::{Commons, Seating, Site, Venue};
use crate::{Lane, Loan, Request, Result};

/// The most boards that a process has in use.
pub const MOST_BOARDS: usize = 32;
/// Persistent requests leave the rest to communicators.
const MOST_BOARDS_BEFORE_PERSISTENT: usize = 16;

/// A board that this process owns.
struct Stock {
    memory: NonNull<u8>,
    offset: u64,
    /// Its present or last use.
    boards: Option<Boards>,
}

// SAFETY: the pointer is to memory that is shared between processes anyway.
unsafe impl Send for Stock {}

/// Boards are never unmapped, since a peer may still look at the mark of one that has been given back.
#[derive(Default)]
pub struct Pool {
    in_use: usize,
    returned: Vec<Stock>,
}

impl Pool {
    /// Whether a board is had depends on the program's calls and not on their timing, or a reduction's
    /// order would: a returned board that still has readers is passed over for a new one.
    fn take(&mut self, lane: &mut Lane, most: usize) -> Option<Stock> {
        if self.in_use >= most {
            return None;
        }
        let stock = match self
            .returned
            .iter_mut()
            .position(|stock| stock.boards.as_mut().is_none_or(Boards::is_drained))
        {
            Some(index) => self.returned.swap_remove(index),
            None => {
                let (memory, offset) = lane.allocate_shared(BOARD_BYTES)?;
                Stock { memory, offset, boards: None }
            }
        };
        self.in_use += 1;
        Some(stock)
    }
}

/// A board on loan from the pool.
pub(super) struct Seat {
    stock: Option<Stock>,
    commons: Arc<Commons>,
    pub reach: Reach,
}

impl Seat {
    #[inline]
    pub fn boards(&mut self) -> Option<&mut Boards> {
        self.stock.as_mut()?.boards.as_mut()
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        if let Some(stock) = self.stock.take() {
            let mut pool = lock(&self.commons);
            pool.in_use -= 1;
            pool.returned.push(stock);
        }
    }
}

fn lock(commons: &Commons) -> MutexGuard<'_, Pool> {
    commons.pool.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Card {
    offset: u64,
    next_round: u64,
    willing: u32,
    crowded: u32,
}

/// Two allgathers of cards: the first says where the boards are, the second that everyone could map them.
pub(super) struct Meeting {
    seat: Seat,
    cards: Vec<Card>,
    mapped: Option<Boards>,
    confirming: bool,
    schedule: Schedule,
    scratch: Vec<Line>,
    requests: Vec<Request>,
    cursor: Cursor,
}

impl Meeting {
    pub fn new(venue: &Venue, lane: &mut Lane) -> Self {
        let Site { commons, layout, crowded, .. } = &venue.site;
        let most = if venue.is_persistent() { MOST_BOARDS_BEFORE_PERSISTENT } else { MOST_BOARDS };
        let stock = lock(commons).take(lane, most);
        let mut cards = vec![Card::default(); layout.node.size()];
        if let Some(Stock { offset, boards, .. }) = &stock {
            let next_round = boards.as_ref().map_or(0, Boards::next_round);
            cards[layout.node.me] =
                Card { offset: *offset, next_round, willing: 1, crowded: (*crowded).into() };
        }
        let mut schedule = Schedule::default();
        let mut planner = Planner::new(&mut schedule, &commons.table, layout, Reach::Messages);
        let blocks = Span::whole(Area::Output, size_of_val(&cards[..])).split(cards.len(), 1);
        allgather(&mut planner, &layout.node, blocks[layout.node.me], &blocks);
        planner.finish();
        let seat = Seat { stock, commons: commons.clone(), reach: Reach::Boards };
        let (scratch, requests, cursor) = Default::default();
        Self { seat, cards, mapped: None, confirming: false, schedule, scratch, requests, cursor }
    }

    /// Returns the outcome, which is the same at every rank of the node, once there is one.
    pub fn advance(&mut self, site: &Site, tag: i32, lane: &mut Lane) -> Result<Option<Seating>> {
        let node = &site.layout.node;
        loop {
            // SAFETY: the cards outlive the exchange, and any bytes are a valid card.
            let cards = unsafe {
                Loan::bytes(self.cards.as_mut_ptr().cast_const().cast(), size_of_val(&self.cards[..]))
            };
            let mut executor = Executor {
                lane,
                boards: None,
                call: &Call::new(Operation::Allgather, None, Some(cards)),
                lists: &Lists::default(),
                shift: 0,
                scratch: grow(&mut self.scratch, self.schedule.scratch)?,
                context: site.context,
                tag,
                rank: site.rank,
                requests: &mut self.requests,
                cursor: &mut self.cursor,
                crowded: site.crowded,
                lingering: None,
            };
            if !matches!(executor.run(&self.schedule), Pause::Finished) {
                return Ok(None);
            }
            std::mem::take(&mut self.cursor).error.map_or(Ok(()), Err)?;
            if self.cards.iter().any(|card| card.willing == 0) {
                return Ok(Some(Seating::Refused));
            }
            if std::mem::replace(&mut self.confirming, true) {
                return Ok(Some(Seating::Seated(self.sit())));
            }
            self.mapped = self.map(site, lane);
            self.cards[node.me].willing = self.mapped.is_some().into();
        }
    }

    fn map(&self, site: &Site, lane: &mut Lane) -> Option<Boards> {
        let node = &site.layout.node;
        let mine = self.seat.stock.as_ref()?.memory;
        let board = |(member, card): (usize, &Card)| {
            let rank = node.rank(member);
            let memory =
                if member == node.me { mine } else { lane.map_shared(rank, card.offset, BOARD_BYTES)? };
            Some(Member::new(rank, memory, lane.network.sleep_flag(rank)?))
        };
        let boards: Vec<_> = self.cards.iter().enumerate().map(board).collect::<Option<_>>()?;
        let base = self.cards.iter().map(|card| card.next_round).max()?;
        // SAFETY: each is a board from its owner's pool, which never unmaps one, and `base` is past its rounds.
        Some(unsafe { Boards::new(boards, node.me, base) })
    }

    fn sit(&mut self) -> Seat {
        let stock = self.seat.stock.take().map(|stock| Stock { boards: self.mapped.take(), ..stock });
        let reach =
            if self.cards.iter().any(|card| card.crowded != 0) { Reach::Crowded } else { Reach::Boards };
        Seat { stock, commons: self.seat.commons.clone(), reach }
    }
}
