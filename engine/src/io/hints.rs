//! What a program may say about how to reach a file, under the names that ROMIO has made common.

use crate::info::Info;
use crate::{Comm, Result};

/// Offsets within a window travel as 32 bits.
const WINDOWS: (u64, u64) = (16, 1 << 30);

const KEYS: [&str; 6] =
    ["cb_buffer_size", "cb_nodes", "romio_cb_read", "romio_cb_write", "romio_ds_read", "romio_ds_write"];
const SWITCHES: [&str; 3] = ["automatic", "enable", "disable"];

#[derive(Clone, Copy, PartialEq)]
pub enum Switch {
    Automatic,
    On,
    Off,
}

/// A number for each of `KEYS`.
#[derive(Clone, Copy)]
pub struct Hints([u64; KEYS.len()]);

impl Hints {
    pub fn new(window: usize, aggregators: usize) -> Self {
        Self([window as u64, aggregators as u64, 0, 0, 0, 0])
    }

    /// Takes rank 0's values, since the ranks must act alike. A value that means nothing is ignored, as MPI asks.
    pub fn updated(mut self, comm: &Comm, info: &Info) -> Result<Self> {
        let text = |key| Some(str::from_utf8(info.get(key)?).ok()?.trim().to_ascii_lowercase());
        match text("collective_buffering").as_deref() {
            Some("true") => self.0[2..4].fill(0),
            Some("false") => self.0[2..4].fill(2),
            _ => {}
        }
        for (index, key) in KEYS.into_iter().enumerate() {
            let value = text(key).and_then(|text| match index {
                0 => text.parse::<u64>().ok().map(|bytes| bytes.clamp(WINDOWS.0, WINDOWS.1)),
                1 => text.parse::<u64>().ok().map(|count| count.clamp(1, comm.size() as u64)),
                _ => SWITCHES.iter().position(|name| *name == text).map(|switch| switch as u64),
            });
            self.0[index] = value.unwrap_or(self.0[index]);
        }
        comm.broadcast(&mut self.0, 0).map(|()| self)
    }

    pub fn describe(&self, info: &mut Info) {
        for (index, (key, value)) in KEYS.into_iter().zip(self.0).enumerate() {
            info.set(key, if index < 2 { value.to_string() } else { SWITCHES[value as usize].into() });
        }
    }

    /// How many bytes of the file an aggregator takes at a time.
    pub fn window(&self) -> u64 {
        self.0[0]
    }

    pub fn aggregators(&self) -> usize {
        self.0[1] as usize
    }

    pub fn aggregation(&self, direction: super::Direction) -> Switch {
        self.switch(2 + direction as usize)
    }

    pub fn sieving(&self, direction: super::Direction) -> Switch {
        self.switch(4 + direction as usize)
    }

    fn switch(&self, index: usize) -> Switch {
        [Switch::Automatic, Switch::On, Switch::Off][self.0[index] as usize]
    }
}
