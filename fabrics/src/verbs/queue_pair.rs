//! Makes queue pairs and takes them through their states.

use std::{io, ptr};

use rdma_sys::ibv_qp_attr_mask as Mask;
use rdma_sys::ibv_qp_state::*;
use rdma_sys::*;

use super::device::Device;
use super::library::{Owned, blank, check};
use super::port::Address;

/// The most requests outstanding on one queue pair.
pub const DEPTH: usize = 128;
/// The key that Weft's datagrams carry. It is no secret; it keeps other programs' out.
pub const DATAGRAM_KEY: u32 = 0x5765_6674;
/// Sizes of inline data to ask for. A device does not tell its limit, and refuses more.
const INLINE_SIZES: [u32; 4] = [220, 96, 48, 0];

/// The code for about a second, after which an unacknowledged request is sent again.
const TIMEOUT: u8 = 18;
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
}

impl QueuePair {
    /// One that is ready for datagrams.
    pub fn unreliable(device: &Device) -> io::Result<Self> {
        let pair = Self::new(device, ibv_qp_type::IBV_QPT_UD, 0)?;
        let mut state: ibv_qp_attr = blank();
        (state.port_num, state.qkey) = (device.port.number, DATAGRAM_KEY);
        pair.enter(
            device,
            IBV_QPS_INIT,
            &mut state,
            Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | Mask::IBV_QP_QKEY,
        )?;
        pair.enter(device, IBV_QPS_RTR, &mut state, Mask(0))?;
        pair.enter(device, IBV_QPS_RTS, &mut state, Mask::IBV_QP_SQ_PSN)?;
        Ok(pair)
    }

    /// One that waits for [`QueuePair::join`].
    pub fn reliable(device: &Device) -> io::Result<Self> {
        let mut tries = INLINE_SIZES.iter().map(|&inline| Self::new(device, ibv_qp_type::IBV_QPT_RC, inline));
        let first = tries.next().expect("there is a size");
        let pair = first.or_else(|error| tries.find_map(Result::ok).ok_or(error))?;
        let mut state: ibv_qp_attr = blank();
        state.port_num = device.port.number;
        state.qp_access_flags =
            (ibv_access_flags::IBV_ACCESS_REMOTE_READ | ibv_access_flags::IBV_ACCESS_REMOTE_WRITE).0;
        pair.enter(
            device,
            IBV_QPS_INIT,
            &mut state,
            Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | Mask::IBV_QP_ACCESS_FLAGS,
        )?;
        Ok(pair)
    }

    /// Connects to the peer's queue pair `number`. Each direction's packets are counted from its `first`.
    pub fn join(
        &self,
        device: &Device,
        peer: &Address,
        number: u32,
        their_first: u32,
        our_first: u32,
    ) -> io::Result<()> {
        let port = &device.port;
        let mut state: ibv_qp_attr = blank();
        state.ah_attr = port.route_to(peer);
        state.path_mtu = port.address.mtu.min(peer.mtu);
        (state.dest_qp_num, state.rq_psn, state.sq_psn) = (number, their_first, our_first);
        state.max_dest_rd_atomic = port.address.reads_served as u8;
        state.max_rd_atomic = peer.reads_served.min(port.limits.max_qp_init_rd_atom as u32) as u8;
        (state.timeout, state.retry_cnt) = (TIMEOUT, RETRIES);
        (state.min_rnr_timer, state.rnr_retry) = (RECEIVER_PAUSE, RECEIVER_RETRIES);
        let path = Mask::IBV_QP_AV | Mask::IBV_QP_PATH_MTU | Mask::IBV_QP_DEST_QPN;
        let receiving = Mask::IBV_QP_RQ_PSN | Mask::IBV_QP_MAX_DEST_RD_ATOMIC | Mask::IBV_QP_MIN_RNR_TIMER;
        self.enter(device, IBV_QPS_RTR, &mut state, path | receiving)?;
        let retrying = Mask::IBV_QP_TIMEOUT | Mask::IBV_QP_RETRY_CNT | Mask::IBV_QP_RNR_RETRY;
        self.enter(
            device,
            IBV_QPS_RTS,
            &mut state,
            retrying | Mask::IBV_QP_SQ_PSN | Mask::IBV_QP_MAX_QP_RD_ATOMIC,
        )
    }

    pub fn is(&self, queue: *mut ibv_qp) -> bool {
        self.queue.raw() == queue
    }

    /// Posts `request` for `span`.
    ///
    /// # Safety
    /// The span is inline and readable, or stays registered until the request completes.
    #[inline]
    pub unsafe fn post(&self, mut request: ibv_send_wr, mut span: ibv_sge) -> io::Result<()> {
        // Some devices take a span of length zero for one of 2 GiB.
        (request.sg_list, request.num_sge) = (&raw mut span, (span.length > 0).into());
        // SAFETY: the request is copied, and the caller answers for the span.
        check(unsafe { ibv_post_send(self.queue.raw(), &mut request, &mut ptr::null_mut()) })
    }

    fn new(device: &Device, kind: ibv_qp_type::Type, inline: u32) -> io::Result<Self> {
        let mut wanted: ibv_qp_init_attr = blank();
        (wanted.send_cq, wanted.recv_cq) = (device.completions.queue.raw(), device.completions.queue.raw());
        (wanted.qp_type, wanted.srq) = (kind, device.receives.queue.raw());
        (wanted.cap.max_send_wr, wanted.cap.max_send_sge, wanted.cap.max_inline_data) =
            (DEPTH as u32, 1, inline);
        // SAFETY: the device's objects are live, and outlive its queue pairs.
        unsafe {
            let queue = (device.library.ibv_create_qp)(device.domain.protection.raw(), &mut wanted);
            let queue = Owned::new(queue, device.library.ibv_destroy_qp)?;
            Ok(Self { number: (*queue.raw()).qp_num, inline: wanted.cap.max_inline_data as usize, queue })
        }
    }

    fn enter(
        &self,
        device: &Device,
        next: ibv_qp_state::Type,
        state: &mut ibv_qp_attr,
        fields: Mask,
    ) -> io::Result<()> {
        state.qp_state = next;
        // SAFETY: the queue pair is live.
        check(unsafe {
            (device.library.ibv_modify_qp)(self.queue.raw(), state, (fields | Mask::IBV_QP_STATE).0)
        })
    }
}
