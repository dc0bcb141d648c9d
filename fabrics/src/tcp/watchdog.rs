//! Tells a path that passes nothing from a peer that is only slow, by what the peer's kernel answers.
//!
//! Left alone, TCP resends for a quarter of an hour. `TCP_USER_TIMEOUT` would also end the connection to a
//! stopped process, whose kernel answers but has no room.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

/// How often a connection with unacknowledged data is looked at.
pub const ROUND: Duration = Duration::from_millis(500);
/// This many resends or probes in a row without an answer take at least 3 s.
const TRIES: u8 = 4;
/// A kernel that has no room is asked at least this often.
const LONGEST_BACKOFF_MS: u32 = 125_000;

pub enum Pulse {
    /// All that was written has reached the peer's kernel.
    Settled,
    Moving,
    /// Nothing is acknowledged. `segment` is the size of the packets, if any of full size are among them.
    Stalled {
        segment: Option<u32>,
    },
}

pub fn pulse(socket: BorrowedFd) -> Pulse {
    let (mut len, mut queued) = (size_of::<libc::tcp_info>() as libc::socklen_t, 0u32);
    // SAFETY: the struct is plain data, and each call writes no more than its argument holds. A call that
    // fails leaves zeros, and the next read or write reports why.
    let info = unsafe {
        let mut info: libc::tcp_info = std::mem::zeroed();
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::IPPROTO_TCP,
            libc::TCP_INFO,
            (&raw mut info).cast(),
            &mut len,
        );
        libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &mut queued);
        info
    };
    // A kernel that is short of memory drops data too, but then it closes its window.
    let has_room =
        info.tcpi_snd_wnd > 0 || len as usize <= std::mem::offset_of!(libc::tcp_info, tcpi_snd_wnd);
    let ignored =
        info.tcpi_retransmits >= TRIES && (has_room || info.tcpi_last_ack_recv > LONGEST_BACKOFF_MS);
    if queued == 0 {
        Pulse::Settled
    } else if ignored || info.tcpi_probes > TRIES {
        // A packet that this host's own interface drops is counted as a probe.
        let large = queued > super::socket::SMALL_SEGMENT;
        Pulse::Stalled { segment: large.then_some(queued.min(info.tcpi_snd_mss)) }
    } else {
        Pulse::Moving
    }
}
