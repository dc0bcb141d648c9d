//! A connection's reads and writes. They are split at the port's limit, joined into scatter lists where
//! they are adjacent at the peer, and posted in chains.

use std::collections::VecDeque;
use std::ptr;

use arrayvec::ArrayVec;
use rdma_sys::ibv_wr_opcode::{IBV_WR_RDMA_READ, IBV_WR_RDMA_WRITE};
use rdma_sys::*;

use super::library::blank;
use super::queue_pair::SPANS;
use super::rail::Rail;
use super::sends::{Holding, Sends};

/// The most requests behind one doorbell.
const CHAIN: usize = 16;
/// The most that wait for a place in the queue pair.
const MOST_WAITING: usize = 256;

/// What is left of a read or a write.
#[derive(Clone, Copy)]
pub struct Copying {
    pub is_read: bool,
    pub local: u64,
    pub local_key: u32,
    pub remote: u64,
    pub remote_key: u32,
    pub len: usize,
    /// The caller's number for what this is a part of.
    pub transfer: usize,
}

impl Copying {
    pub fn advance(&mut self, len: usize) {
        (self.local, self.remote, self.len) =
            (self.local + len as u64, self.remote + len as u64, self.len - len);
    }
}

type Spans = ArrayVec<ibv_sge, SPANS>;

#[derive(Default)]
pub struct Copies {
    waiting: VecDeque<Copying>,
    /// The transfer of each that is wholly posted.
    pub posted: VecDeque<usize>,
    /// The most bytes in one request.
    pub longest: usize,
}

impl Copies {
    pub fn is_full(&self) -> bool {
        self.waiting.len() >= MOST_WAITING
    }

    #[inline(always)]
    pub fn is_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// # Safety
    /// The local range stays registered until the copy has left `posted`, or its queue pair has ended.
    pub unsafe fn push(&mut self, copy: Copying) {
        self.waiting.push_back(copy);
    }

    /// Posts those that wait, as far as there is room.
    pub fn post(&mut self, sends: &mut Sends, rail: &mut Rail) {
        while self.is_waiting() && sends.has_room(rail) {
            let mut chain = ArrayVec::<(ibv_send_wr, Spans), CHAIN>::new();
            while self.is_waiting() && sends.has_room(rail) && !chain.is_full() {
                let before = self.posted.len();
                let (mut request, spans) = self.next_request(sends.queue.spans);
                sends.take_place(rail);
                sends.enlist(rail, &mut request, Holding::Copies((self.posted.len() - before) as u32), true);
                chain.push((request, spans));
            }
            let mut first = ptr::null_mut();
            for (request, spans) in chain.iter_mut().rev() {
                (request.sg_list, request.num_sge, request.next) =
                    (spans.as_mut_ptr(), spans.len() as i32, first);
                first = request;
            }
            // SAFETY: whoever pushed the copies keeps their memory registered.
            unsafe { sends.post(first) };
        }
    }

    fn next_request(&mut self, most_spans: usize) -> (ibv_send_wr, Spans) {
        let Copying { is_read, remote, remote_key, .. } = self.waiting[0];
        let mut request: ibv_send_wr = blank();
        request.opcode = if is_read { IBV_WR_RDMA_READ } else { IBV_WR_RDMA_WRITE };
        request.wr.rdma = rdma_t { remote_addr: remote, rkey: remote_key };
        let (mut spans, mut total) = (Spans::new(), 0);
        while let Some(copy) = self.waiting.front_mut()
            && (copy.is_read, copy.remote, copy.remote_key) == (is_read, remote + total as u64, remote_key)
            && spans.len() < most_spans
            && total < self.longest
        {
            let len = copy.len.min(self.longest - total);
            spans.push(ibv_sge { addr: copy.local, length: len as u32, lkey: copy.local_key });
            copy.advance(len);
            total += len;
            if copy.len == 0 {
                self.posted.push_back(copy.transfer);
                self.waiting.pop_front();
            }
        }
        (request, spans)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For each request: its place at the peer, its local spans, and how many copies are posted after it.
    type Request = (u64, Vec<(u64, u32)>, usize);

    fn requests(copies: &[(u64, u64, usize)], longest: usize) -> Vec<Request> {
        let copy = |&(local, remote, len)| Copying {
            is_read: true,
            local,
            local_key: 1,
            remote,
            remote_key: 2,
            len,
            transfer: 0,
        };
        let mut copies =
            Copies { waiting: copies.iter().map(copy).collect(), posted: VecDeque::new(), longest };
        let next = || {
            let (request, spans) = copies.is_waiting().then(|| copies.next_request(3))?;
            // SAFETY: this is the view that a read uses.
            let remote = unsafe { request.wr.rdma.remote_addr };
            Some((remote, spans.iter().map(|span| (span.addr, span.length)).collect(), copies.posted.len()))
        };
        std::iter::from_fn(next).collect()
    }

    #[test]
    fn a_transfer_is_split_at_the_limit() {
        const GIB: u64 = 1 << 30;
        let wanted = [
            (0, vec![(7, 2 << 30)], 0),
            (2 * GIB, vec![(2 * GIB + 7, 2 << 30)], 0),
            (4 * GIB, vec![(4 * GIB + 7, 1)], 1),
        ];
        assert_eq!(requests(&[(7, 0, (4 << 30) + 1)], 2 << 30), wanted);
    }

    #[test]
    fn runs_that_are_adjacent_at_the_peer_share_a_request() {
        let runs = [(100, 0, 10), (300, 10, 10), (200, 20, 10), (400, 30, 10), (500, 41, 10)];
        let wanted = [
            (0, vec![(100, 10), (300, 10), (200, 10)], 3),
            (30, vec![(400, 10)], 4),
            (41, vec![(500, 10)], 5),
        ];
        assert_eq!(requests(&runs, 1000), wanted);
    }
}
