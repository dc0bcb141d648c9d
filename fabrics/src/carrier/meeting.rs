//! The handshake, in signed datagrams that cross the fabric itself.
//!
//! It also puts each end in the other's address table before any read, as efa-direct requires. An end is
//! open once a greeting echoes its nonce. Each end numbers its attempts, so that of two greetings from one
//! peer the newer wins, in whichever order they arrive.

use bytemuck::{Pod, Zeroable};

use super::Profile;
use crate::greeting::{self, Greeting, Name, Nonce};
use crate::{Job, Rank};

/// The steps of a greeting that wants a reply, and of one that does not.
const ASKING: [u8; 4] = *b"car?";
const TELLING: [u8; 4] = *b"car!";

/// How a rank is reached, and what it can do; its card.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Door {
    kind: [u8; 32],
    pub datagram: u32,
    pub longest_copy: u32,
    address_len: u32,
    address: [u8; 96],
}

impl Door {
    /// `None` if the address is too long.
    pub fn of(profile: &Profile) -> Option<Self> {
        let mut door = Self {
            datagram: profile.datagram as u32,
            longest_copy: profile.longest_copy.min(1 << 30) as u32,
            address_len: profile.address.len() as u32,
            ..Self::zeroed()
        };
        door.kind.iter_mut().zip(profile.kind.bytes()).for_each(|(to, byte)| *to = byte);
        door.address.get_mut(..profile.address.len())?.copy_from_slice(&profile.address);
        Some(door)
    }

    pub fn kind(&self) -> String {
        String::from_utf8_lossy(&self.kind).trim_end_matches('\0').into()
    }

    /// Only for a door that [`Door::matches`] this rank's.
    pub fn address(&self) -> &[u8] {
        &self.address[..self.address_len as usize]
    }

    pub fn matches(&self, other: &Self) -> bool {
        (self.kind, self.address_len) == (other.kind, other.address_len)
    }

    fn digest(&self) -> [u8; 32] {
        blake3::hash(bytemuck::bytes_of(self)).into()
    }
}

/// A door is too long for the signed part of a greeting, so it follows, and its digest is signed.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Terms {
    door_digest: [u8; 32],
    attempt: u64,
}

/// A greeting from a rank of this job.
pub struct Visit {
    greeting: Greeting,
    pub door: Door,
    pub attempt: u64,
}

impl Visit {
    pub fn verified(job: &Job, body: &[u8]) -> Option<Self> {
        let (greeting, door) = body.split_at_checked(Greeting::LEN)?;
        let (greeting, door) =
            (Greeting::verified(job, greeting)?, bytemuck::try_pod_read_unaligned::<Door>(door).ok()?);
        let Terms { door_digest, attempt } =
            bytemuck::pod_read_unaligned(&greeting.terms[..size_of::<Terms>()]);
        let is_sound = [ASKING, TELLING].contains(&greeting.step) && door_digest == door.digest();
        is_sound.then_some(Self { greeting, door, attempt })
    }

    pub fn name(&self) -> Name {
        self.greeting.from
    }

    pub fn is_asking(&self) -> bool {
        self.greeting.step == ASKING
    }
}

pub struct Meeting {
    /// Different for each of this rank's connections, and larger for later ones.
    pub attempt: u64,
    nonce: Nonce,
    their_nonce: Option<Nonce>,
    /// Tells this connection's datagrams from those of earlier ones. Zero until the peer has been heard.
    pub session: u32,
    pub is_open: bool,
    pub owes_greeting: bool,
}

impl Meeting {
    pub fn new(attempt: u64) -> Self {
        Self {
            attempt,
            nonce: greeting::nonce(),
            their_nonce: None,
            session: 0,
            is_open: false,
            owes_greeting: true,
        }
    }

    /// Whether the peer has begun again since this connection opened.
    pub fn is_superseded_by(&self, visit: &Visit) -> bool {
        self.is_open && self.their_nonce != Some(visit.greeting.nonce)
    }

    /// Says whether the greeting proves that the peer has heard this end.
    pub fn hear(&mut self, visit: &Visit) -> bool {
        let Greeting { nonce, echo, .. } = visit.greeting;
        self.their_nonce = Some(nonce);
        let word = |nonce: Nonce| bytemuck::cast::<_, [u32; 4]>(nonce)[0];
        self.session = (word(nonce) ^ word(self.nonce)).max(1);
        self.owes_greeting |= visit.is_asking();
        echo == self.nonce
    }

    pub fn greeting(&self, job: &Job, peer: Rank, door: &Door) -> Vec<u8> {
        let step = if self.is_open { TELLING } else { ASKING };
        let mut greeting = Greeting::new(job, step, peer, self.nonce, self.their_nonce.unwrap_or_default());
        let terms = Terms { door_digest: door.digest(), attempt: self.attempt };
        greeting.terms[..size_of::<Terms>()].copy_from_slice(bytemuck::bytes_of(&terms));
        [&greeting.signed(job), bytemuck::bytes_of(door)].concat()
    }
}
