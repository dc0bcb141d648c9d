//! One endpoint, with the receives and requests that it has under way.

use std::{io, ptr};

use bytemuck::{Pod, Zeroable};

use super::adapter::{Adapter, Address};
use super::library::Handle;
use super::sys::*;
use crate::carrier::{Operation, SLOT, Span};
use crate::{Job, Rank};

pub const WINDOW: u8 = 16;
/// Each connection has its own receives, with some for the datagrams that cost no credit. The shared queue
/// of the usual providers confuses its completions when they come out of order.
pub const RECEIVES: usize = WINDOW as usize + 4;
pub const REQUESTS: usize = 32;

/// What a caller says of itself. A greeting would not fit, and follows on the connection.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Call {
    from: Rank,
    proof: [u8; 32],
}

impl Call {
    fn proof(job: &Job, from: Rank, to: Rank) -> blake3::Hash {
        job.prove(bytemuck::bytes_of(&[u32::from_be_bytes(*b"dapl"), from, to]))
    }

    /// The rank of this job that made `request`.
    ///
    /// # Safety
    /// The request has not been answered.
    pub unsafe fn caller(dat: &Dat, job: &Job, request: DAT_CR_HANDLE) -> Option<Rank> {
        let mut details = DAT_CR_PARAM::default();
        // SAFETY: the request keeps its data, of the length that it gives.
        let call: Self = unsafe {
            dat.check(dat.dat_cr_query(request, DAT_CR_FIELD_ALL, &mut details)).ok()?;
            (details.private_data_size >= size_of::<Self>() as _).then_some(())?;
            details.private_data.cast::<Self>().read_unaligned()
        };
        (call.from < job.size && Self::proof(job, call.from, job.rank) == call.proof).then_some(call.from)
    }
}

/// Names a receive or a request in its completion.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Cookie {
    pub connection: u16,
    pub is_receive: u16,
    /// The slot or the work.
    pub index: u32,
}

impl From<Cookie> for DAT_DTO_COOKIE {
    fn from(cookie: Cookie) -> Self {
        Self { as_64: bytemuck::cast(cookie) }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Calling,
    Answering,
    Established,
    /// It waits only for what it has under way to come back.
    Retired,
}

pub struct Connection {
    pub peer: Rank,
    pub state: State,
    /// Freed once retired, when no completion can name the library's records of its requests.
    pub endpoint: Option<Handle>,
    pub requests: usize,
    /// Slots that are posted or being read.
    pub buffers: usize,
}

impl Connection {
    pub fn new(adapter: &Adapter, peer: Rank, state: State) -> io::Result<Self> {
        let wanted = DAT_EP_ATTR {
            max_message_size: SLOT as _,
            max_rdma_size: adapter.longest_copy,
            max_recv_dtos: RECEIVES as _,
            max_request_dtos: REQUESTS as _,
            max_recv_iov: 1,
            max_request_iov: 1,
            max_rdma_read_in: adapter.reads_at_once,
            max_rdma_read_out: adapter.reads_at_once,
            max_rdma_read_iov: 1,
            max_rdma_write_iov: 1,
            ..Default::default()
        };
        let Adapter { dat, device, zone, transfers, connections, .. } = adapter;
        // SAFETY: the handles are live, and connections are dropped before the adapter.
        let endpoint = unsafe {
            dat.make(dat.dat_ep_free, |out| {
                dat.dat_ep_create(
                    device.handle.raw,
                    zone.raw,
                    transfers.raw,
                    transfers.raw,
                    connections.raw,
                    &wanted,
                    out,
                )
            })
        }?;
        Ok(Self { peer, state, endpoint: Some(endpoint), requests: 0, buffers: 0 })
    }

    /// Null, which the library refuses, once the endpoint is freed.
    #[inline]
    pub fn raw(&self) -> DAT_EP_HANDLE {
        self.endpoint.as_ref().map_or(ptr::null_mut(), |endpoint| endpoint.raw)
    }

    pub fn call(&self, dat: &Dat, job: &Job, Address { mut socket, qualifier }: Address) -> io::Result<()> {
        let mut call = Call { from: job.rank, proof: Call::proof(job, job.rank, self.peer).into() };
        // SAFETY: the library copies the address and the data.
        dat.check(unsafe {
            dat.dat_ep_connect(
                self.raw(),
                socket.as_mut_ptr().cast(),
                qualifier.into(),
                DAT_TIMEOUT::MAX,
                size_of::<Call>() as _,
                ptr::from_mut(&mut call).cast(),
                DAT_QOS_BEST_EFFORT,
                DAT_CONNECT_DEFAULT_FLAG,
            )
        })
    }

    /// Has all that is under way come back, flushed. An abrupt close would wait for the peer.
    pub fn disconnect(&self, dat: &Dat) {
        // SAFETY: the endpoint is live or null.
        unsafe { dat.dat_ep_disconnect(self.raw(), DAT_CLOSE_GRACEFUL_FLAG) };
    }

    /// # Safety
    /// `local` is the adapter's until its completion.
    #[inline]
    pub unsafe fn receive(&self, dat: &Dat, local: Span, cookie: Cookie) -> io::Result<()> {
        // SAFETY: the caller's promise.
        dat.check(unsafe { dat.dat_ep_post_recv(self.raw(), 1, &mut triplet(local), cookie.into(), 0) })
    }

    /// # Safety
    /// As for [`Connection::receive`].
    #[inline]
    pub unsafe fn request(
        &mut self,
        dat: &Dat,
        operation: Operation,
        local: Span,
        cookie: Cookie,
    ) -> io::Result<()> {
        let (endpoint, cookie, segment_length) = (self.raw(), cookie.into(), local.len as _);
        let local = &mut triplet(local);
        let remote = |region: crate::Region| DAT_RMR_TRIPLET {
            virtual_address: region.address,
            segment_length,
            rmr_context: region.key as _,
        };
        // SAFETY: the caller's promise.
        dat.check(unsafe {
            match operation {
                Operation::Send { .. } => dat.dat_ep_post_send(endpoint, 1, local, cookie, 0),
                Operation::Read(from) => {
                    dat.dat_ep_post_rdma_read(endpoint, 1, local, cookie, &remote(from), 0)
                }
                Operation::Write(to) => {
                    dat.dat_ep_post_rdma_write(endpoint, 1, local, cookie, &remote(to), 0)
                }
            }
        })?;
        self.requests += 1;
        Ok(())
    }
}

#[inline]
fn triplet(Span { start, len, local_key }: Span) -> DAT_LMR_TRIPLET {
    DAT_LMR_TRIPLET {
        virtual_address: start.as_ptr() as _,
        segment_length: len as _,
        lmr_context: local_key as _,
    }
}

pub fn status_text(status: DAT_DTO_COMPLETION_STATUS) -> String {
    match status {
        DAT_DTO_ERR_FLUSHED => "the connection was closed".into(),
        DAT_DTO_ERR_TRANSPORT => "transport retries exceeded".into(),
        DAT_DTO_ERR_REMOTE_ACCESS => "remote access error".into(),
        DAT_DTO_ERR_LOCAL_PROTECTION => "local protection error".into(),
        DAT_DTO_ERR_RECEIVER_NOT_READY => "the receiver stayed unready; check DAPL_RNR_RETRY".into(),
        _ => format!("a transfer failed with status {status}"),
    }
}

pub fn event_text(event: DAT_EVENT_NUMBER) -> String {
    match event {
        DAT_CONNECTION_EVENT_PEER_REJECTED | DAT_CONNECTION_EVENT_NON_PEER_REJECTED => {
            "the connection was refused".into()
        }
        DAT_CONNECTION_EVENT_TIMED_OUT => "the connection timed out".into(),
        DAT_CONNECTION_EVENT_UNREACHABLE => "the address is unreachable".into(),
        DAT_CONNECTION_EVENT_DISCONNECTED | DAT_CONNECTION_EVENT_BROKEN => "the connection was closed".into(),
        DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR => "the caller went away".into(),
        DAT_ASYNC_ERROR_EVD_OVERFLOW => "an event queue overflowed".into(),
        DAT_ASYNC_ERROR_IA_CATASTROPHIC => "the adapter failed or its port is down".into(),
        _ => format!("event {event:#x}"),
    }
}
