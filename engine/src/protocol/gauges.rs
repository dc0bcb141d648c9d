//! How much a lane holds, for tools to watch. They are counted when asked for, so they cost nothing otherwise.

use crate::Lane;

pub struct Gauge {
    pub name: &'static str,
    pub meaning: &'static str,
    pub read: fn(&Lane) -> usize,
}

pub const GAUGES: &[Gauge] = &[
    Gauge {
        name: "unexpected_messages",
        meaning: "Messages that have arrived before their receives",
        read: |lane| lane.protocol.unexpected.len(),
    },
    Gauge {
        name: "live_requests",
        meaning: "Requests of the program's and of the library's own",
        read: |lane| lane.protocol.requests.live(),
    },
    Gauge {
        name: "buffered_bytes",
        meaning: "Bytes of buffered sends that have yet to leave",
        read: |lane| lane.protocol.buffered,
    },
    Gauge {
        name: "absorbed_bytes",
        meaning: "Bytes of long messages taken in early to unblock their senders",
        read: |lane| lane.protocol.absorbed,
    },
];
