//! Carries the streams of one-sided communication, which has its own flow control.

use weft_fabrics::{Network, PACKET_HEADER, Rank, Token};

use super::{Protocol, wire};
use crate::rma::TOKEN_MARK;
use crate::{Buffer, Envelope};

impl Protocol {
    /// Sends as many of `bytes` as the fabric takes, and returns how many that is.
    #[inline]
    pub fn send_stream(
        &mut self,
        network: &mut Network,
        peer: Rank,
        envelope: Envelope,
        bytes: &Buffer,
        more: bool,
    ) -> usize {
        let Ok(limits) = self.peers.connect(network, peer).map_err(|fault| self.fault = Some(fault)) else {
            return 0;
        };
        let mut sent = 0;
        while sent < bytes.len() {
            let len = (bytes.len() - sent).min(limits.packet - PACKET_HEADER);
            let more = more || sent + len < bytes.len();
            if !wire::send_with(network, peer, envelope, (bytes.view(), sent, len), more) {
                break;
            }
            sent += len;
        }
        sent
    }

    /// Returns whether to go on with the peer's packets: a message may follow whose receive an order posts.
    pub(super) fn pass_to_window(&mut self, peer: Rank, packet: &[u8]) -> Option<bool> {
        let (envelope, bytes) = wire::parse(packet)?;
        self.windows.as_mut()?.receive(peer, envelope, bytes).map(|()| envelope.tag == wire::ANSWERS)
    }

    /// Returns whether the token was a window's.
    pub(super) fn end_window_post(&mut self, token: Token, succeeded: bool) -> bool {
        let windows = self.windows.as_mut().filter(|_| token & TOKEN_MARK != 0);
        windows.map(|windows| windows.end_post(token, succeeded)).is_some()
    }
}
