//! Makes queue pairs and takes them through their states.

use std::{io, ptr};

use rdma_sys::ibv_qp_attr_mask as Mask;
use rdma_sys::ibv_qp_state::*;
use rdma_sys::*;

use super::address::Address;
use super::library::{Owned, blank, check};
use super::rail::Rail;

/// The most requests outstanding on one queue pair.
pub const DEPTH: usize = 64;
/// The longest scatter list. It takes no more of a request's room than the inline data does.
pub const SPANS: usize = 12;
/// The key that Weft's datagrams carry. It is no secret; it keeps other programs' out.
pub const DATAGRAM_KEY: u32 = 0x5765_6674;
/// Sizes of inline data to ask for. A device does not tell its limit, and refuses more.
const INLINE_SIZES: [u32; 4] = [220, 96, 48, 0];

/// Not the largest, 7, which soft-RoCE takes to mean for ever.
const RETRIES: u8 = 6;
/// The code for 0.64 ms, after which a send that found no receive is tried again.
const RECEIVER_PAUSE: u8 = 12;
/// The code for never giving up on a receiver that is not ready: it is slow, not dead.
const RECEIVER_RETRIES: u8 = 7;

pub struct QueuePair {
    queue: Owned<ibv_qp>,
    pub number: u32,
    pub inline: usize,
    pub spans: usize,
}

impl QueuePair {
    /// One that is ready for datagrams.
    pub fn unreliable(rail: &Rail) -> io::Result<Self> {
        let pair = Self::new(rail, ibv_qp_type::IBV_QPT_UD, 0, 1)?;
        pair.restart_unreliable(rail).map(|()| pair)
    }

    pub fn restart_unreliable(&self, rail: &Rail) -> io::Result<()> {
        let mut state: ibv_qp_attr = blank();
        state.qkey = DATAGRAM_KEY;
        self.enter(rail, IBV_QPS_RESET, &mut state, Mask(0))?;
        self.initialise(rail, &mut state, Mask::IBV_QP_QKEY)?;
        self.enter(rail, IBV_QPS_RTR, &mut state, Mask(0))?;
        self.enter(rail, IBV_QPS_RTS, &mut state, Mask::IBV_QP_SQ_PSN)
    }

    /// One that waits for [`QueuePair::join`].
    pub fn reliable(rail: &Rail) -> io::Result<Self> {
        let limits = &rail.port.context.limits;
        let spans = limits.max_sge.min(limits.max_sge_rd).clamp(1, SPANS as i32) as u32;
        let mut tries =
            INLINE_SIZES.iter().map(|&inline| Self::new(rail, ibv_qp_type::IBV_QPT_RC, inline, spans));
        let first = tries.next().expect("there is a size");
        let pair = first.or_else(|error| tries.find_map(Result::ok).ok_or(error))?;
        let mut state: ibv_qp_attr = blank();
        state.qp_access_flags =
            (ibv_access_flags::IBV_ACCESS_REMOTE_READ | ibv_access_flags::IBV_ACCESS_REMOTE_WRITE).0;
        pair.initialise(rail, &mut state, Mask::IBV_QP_ACCESS_FLAGS).map(|()| pair)
    }

    /// Connects to the peer's queue pair `number`. Each direction's packets are counted from its `first`.
    pub fn join(
        &self,
        rail: &Rail,
        peer: &Address,
        number: u32,
        their_first: u32,
        our_first: u32,
    ) -> io::Result<()> {
        let port = &rail.port;
        let mut state: ibv_qp_attr = blank();
        state.ah_attr = port.route_to(peer);
        state.path_mtu = port.address.mtu.min(peer.mtu).into();
        (state.dest_qp_num, state.rq_psn, state.sq_psn) = (number, their_first, our_first);
        state.max_dest_rd_atomic = port.address.reads_served;
        state.max_rd_atomic = port.context.limits.max_qp_init_rd_atom.min(peer.reads_served.into()) as u8;
        (state.timeout, state.retry_cnt) = (port.tuning.timeout_code(), RETRIES);
        (state.min_rnr_timer, state.rnr_retry) = (RECEIVER_PAUSE, RECEIVER_RETRIES);
        let path = Mask::IBV_QP_AV | Mask::IBV_QP_PATH_MTU | Mask::IBV_QP_DEST_QPN;
        let receiving = Mask::IBV_QP_RQ_PSN | Mask::IBV_QP_MAX_DEST_RD_ATOMIC | Mask::IBV_QP_MIN_RNR_TIMER;
        self.enter(rail, IBV_QPS_RTR, &mut state, path | receiving)?;
        let retrying = Mask::IBV_QP_TIMEOUT | Mask::IBV_QP_RETRY_CNT | Mask::IBV_QP_RNR_RETRY;
        self.enter(
            rail,
            IBV_QPS_RTS,
            &mut state,
            retrying | Mask::IBV_QP_SQ_PSN | Mask::IBV_QP_MAX_QP_RD_ATOMIC,
        )
    }

    /// Whether the last byte of a peer's write is sure to be the last that shows in memory.
    pub fn places_in_order(&self, rail: &Rail) -> bool {
        let write = ibv_wr_opcode::IBV_WR_RDMA_WRITE;
        // SAFETY: the queue pair is live.
        let ask = |ask: unsafe extern "C" fn(_, _, _) -> _| unsafe { ask(self.queue.raw(), write, 0) };
        rail.library.ibv_query_qp_data_in_order.map(ask) == Some(1)
    }

    /// Destroys the queue pair. Some devices then discard its completions, and with them the receive
    /// buffers that they would give back, so those are taken first.
    pub fn end(self, rail: &mut Rail) {
        _ = self.enter(rail, IBV_QPS_ERR, &mut blank(), Mask(0));
        while rail.completions.take() {}
        // The next queue pair may get the same number.
        rail.completions
            .taken
            .iter_mut()
            .filter(|it| it.qp_num == self.number)
            .for_each(|it| it.qp_num = u32::MAX);
    }

    pub fn is(&self, queue: *mut ibv_qp) -> bool {
        self.queue.raw() == queue
    }

    /// Posts a chain of requests, with one doorbell.
    ///
    /// # Safety
    /// Each span is inline and readable, or stays registered until its request completes.
    #[inline(always)]
    pub unsafe fn post(&self, first: *mut ibv_send_wr) -> io::Result<()> {
        // SAFETY: the requests are copied, and the caller answers for the spans.
        check(unsafe { ibv_post_send(self.queue.raw(), first, &mut ptr::null_mut()) })
    }

    fn new(rail: &Rail, kind: ibv_qp_type::Type, inline: u32, spans: u32) -> io::Result<Self> {
        let mut wanted: ibv_qp_init_attr = blank();
        (wanted.send_cq, wanted.recv_cq) = (rail.completions.queue.raw(), rail.completions.queue.raw());
        (wanted.qp_type, wanted.srq) = (kind, rail.receives.queue.raw());
        (wanted.cap.max_send_wr, wanted.cap.max_send_sge, wanted.cap.max_inline_data) =
            (DEPTH as u32, spans, inline);
        // SAFETY: the rail's objects are live, and outlive its queue pairs.
        unsafe {
            let queue = (rail.library.ibv_create_qp)(rail.domain.protection.raw(), &mut wanted);
            let queue = Owned::new(queue, rail.library.ibv_destroy_qp)?;
            let inline = wanted.cap.max_inline_data as usize;
            Ok(Self { number: (*queue.raw()).qp_num, inline, spans: spans as usize, queue })
        }
    }

    fn initialise(&self, rail: &Rail, state: &mut ibv_qp_attr, fields: Mask) -> io::Result<()> {
        (state.port_num, state.pkey_index) = (rail.port.number, rail.port.partition_index);
        self.enter(rail, IBV_QPS_INIT, state, fields | Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT)
    }

    fn enter(
        &self,
        rail: &Rail,
        next: ibv_qp_state::Type,
        state: &mut ibv_qp_attr,
        fields: Mask,
    ) -> io::Result<()> {
        state.qp_state = next;
        // SAFETY: the queue pair is live.
        check(unsafe {
            (rail.library.ibv_modify_qp)(self.queue.raw(), state, (fields | Mask::IBV_QP_STATE).0)
        })
    }
}
