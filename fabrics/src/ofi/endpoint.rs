//! One reliable-datagram endpoint, which reaches every peer.

use std::collections::HashMap;
use std::ffi::{c_int, c_void};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::RawFd;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use super::domain::{Domain, Pin};
use super::library::{Library, Object, call};
use super::offer::{self, Offer};
use super::queue::Queues;
use super::sys::*;
use crate::carrier::{Carrier, Notice, Operation, Profile, Purpose, Registered, SLOT, Slots, Span, Work};
use crate::parcel::Window;
use crate::{Rank, registration};

pub const DEPTH: usize = 512;
const WINDOW: u8 = Window::SIZE as u8;
/// One peer's window fits the posted receives. Beyond that they are shared, and a sender that finds none
/// is held back by its adapter or provider.
const FEWEST_RECEIVES: usize = WINDOW as usize + 16;
const RECEIVES_PER_PEER: usize = 8;
pub const MOST_RECEIVES: usize = 768;

/// How many polls pass between reads of the event queue.
const POLLS_PER_CHECK: u32 = 4096;

/// Endpoint options that the oldest headers lack.
const SHARED_MEMORY_PERMITTED: c_int = 11;
const MAX_MSG_SIZE: c_int = 12;
const MAX_RMA_SIZE: c_int = 14;
const EFA_EMULATED_READ: c_int = -(0xefa << 16) + 1;

/// Fields are dropped in order: each object before those that it uses.
pub struct Endpoint {
    /// `None` once halted.
    endpoint: Option<Object<fid_ep>>,
    receives: Slots<Pin>,
    /// An endpoint that would not close before its regions.
    lingering: Option<Object<fid_ep>>,
    addresses: Object<fid_av>,
    queues: Queues,
    domain: Arc<Domain>,
    /// The provider's scratch space, which never moves: one for each work, then one for each receive.
    contexts: Box<[fi_context2]>,
    /// Entries stay when a peer is left, since work may still name them.
    routes: Vec<fi_addr_t>,
    known: HashMap<Vec<u8>, fi_addr_t>,
    wanted_receives: usize,
    most_receives: usize,
    polls: u32,
    fault: Option<io::Error>,
    profile: Profile,
}

// SAFETY: the contexts' pointers are the provider's, and belong to no thread.
unsafe impl Send for Endpoint {}

impl Endpoint {
    /// Returns `None` if `reads` are asked for and the provider would only imitate them with messages.
    pub fn open(
        library: &'static Library,
        offer: &Offer,
        reads: bool,
        ranks: u32,
    ) -> io::Result<Option<Self>> {
        let domain = Domain::open(library, offer)?;
        let info = offer.info();
        // SAFETY: an offer has all its parts.
        let (sends, receives, limits) = unsafe { (&*info.tx_attr, &*info.rx_attr, &*info.ep_attr) };
        let (depth, most_receives) = (DEPTH.min(sends.size), MOST_RECEIVES.min(receives.size));
        // EFA does not guard its queue against overrun, so it holds all that can be under way.
        let queues = Queues::open(&domain, depth + most_receives, offer.is_efa())?;

        // SAFETY: each call gets arguments of its own types, and the endpoint is dropped first.
        let (addresses, endpoint) = unsafe {
            let device = &domain.domain;
            let type_ = (*info.domain_attr).av_type;
            let mut wanted = fi_av_attr { type_, count: ranks as usize, ..Default::default() };
            let addresses = library
                .make(|out| call!(device, ops => av_open(device.raw(), &mut wanted, out, ptr::null_mut())))?;
            let endpoint = library.make(
                |out| call!(device, ops => endpoint(device.raw(), offer.raw(), out, ptr::null_mut())),
            )?;
            if offer.is_efa() {
                let (fid, no) = (endpoint.fid(), ptr::from_ref(&false).cast());
                // Versions without the option go by the capabilities asked for.
                call!(endpoint, ops => setopt(fid, FI_OPT_ENDPOINT as _, SHARED_MEMORY_PERMITTED, no, 1));
            }
            library.check(endpoint.bind(&addresses, 0))?;
            library.check(endpoint.bind(&queues.completions, (FI_TRANSMIT | FI_RECV).into()))?;
            queues.events.iter().try_for_each(|events| library.check(endpoint.bind(events, 0)))?;
            library.check(endpoint.control(FI_ENABLE, ptr::null_mut()))?;
            (addresses, endpoint)
        };
        if reads && offer.is_efa() && option::<u8>(&endpoint, EFA_EMULATED_READ) == Some(1) {
            return Ok(None);
        }

        // With reads, efa-direct gives their limit as the size of a message.
        let longest = |name| option(&endpoint, name).unwrap_or(limits.max_msg_size);
        let has_prefix = (info.mode | sends.mode | receives.mode) & FI_MSG_PREFIX != 0;
        let prefix = if has_prefix { limits.msg_prefix_size } else { 0 };
        let profile = Profile {
            name: format!("{} {}", offer.kind(), offer.domain),
            kind: offer.kind().into(),
            address: address(library, &endpoint)?,
            datagram: longest(MAX_MSG_SIZE).min(SLOT.saturating_sub(prefix)),
            prefix,
            window: WINDOW,
            depth,
            longest_copy: if reads { longest(MAX_RMA_SIZE) } else { 0 },
            // One endpoint serves all peers, so nothing could stop a late write from a severed one.
            writes: false,
            // SAFETY: as above.
            needs_polling: unsafe { *offer::data_progress(info.domain_attr) } != FI_PROGRESS_AUTO,
            footprint: super::footprint(ranks),
        };
        let mut opened = Self {
            endpoint: Some(endpoint),
            receives: Slots::new(),
            lingering: None,
            addresses,
            queues,
            domain,
            contexts: vec![fi_context2::default(); depth + most_receives].into(),
            routes: vec![FI_ADDR_NONE; ranks as usize],
            known: HashMap::new(),
            wanted_receives: 0,
            most_receives,
            polls: 0,
            fault: None,
            profile,
        };
        opened.want_receives(RECEIVES_PER_PEER)?;
        opened.fault.take().map_or(Ok(Some(opened)), Err)
    }

    fn endpoint(&self) -> &Object<fid_ep> {
        self.endpoint.as_ref().expect("only drop follows a halt")
    }

    fn want_receives(&mut self, count: usize) -> io::Result<()> {
        let (endpoint, count) = (self.endpoint.as_ref().expect("not halted"), count.min(self.most_receives));
        let mut grown = Ok(());
        while self.receives.count() < count && grown.is_ok() {
            // SAFETY: the slots keep their memory for as long as the registration.
            grown = self
                .receives
                .grow(|memory| unsafe { self.domain.register(endpoint, memory, Purpose::Datagrams) });
        }
        self.receives.free.retain(|&slot| (slot as usize) < self.most_receives);
        self.wanted_receives = self.receives.count().min(self.most_receives);
        self.post_receives();
        grown
    }

    #[inline]
    fn post_receives(&mut self) {
        while let Some(&slot) = self.receives.free.last() {
            let Span { start, len, local_key } =
                self.receives.span(slot, self.profile.prefix + self.profile.datagram);
            let context = self.context(self.profile.depth + slot as usize);
            let (endpoint, start, key) = (self.endpoint(), start.as_ptr().cast(), local_key as *mut c_void);
            // SAFETY: the slot and its context are the provider's until they come back.
            match unsafe {
                call!(endpoint, msg => recv(endpoint.raw(), start, len, key, FI_ADDR_NONE, context))
            } as c_int
            {
                0 => _ = self.receives.free.pop(),
                code if code == -libc::EAGAIN => return,
                code => return self.fault = Some(self.domain.library.error(code)),
            }
        }
    }

    #[inline]
    fn context(&mut self, index: usize) -> *mut c_void {
        assert!(index < self.contexts.len());
        self.contexts.as_mut_ptr().wrapping_add(index).cast()
    }

    /// The work, or else the receive slot, that `context` belongs to.
    #[inline]
    fn owner(&self, context: *mut c_void) -> Option<Result<Work, u32>> {
        let index = context.addr().wrapping_sub(self.contexts.as_ptr().addr()) / size_of::<fi_context2>();
        let slot = index.checked_sub(self.profile.depth);
        (index < self.contexts.len()).then(|| slot.map_or(Ok(index as Work), |slot| Err(slot as u32)))
    }

    #[cold]
    fn take_failure(&mut self, notices: &mut Vec<Notice>) -> Result<(), String> {
        let Some((context, why)) = self.queues.read_failure(&self.domain) else { return Ok(()) };
        match self.owner(context).ok_or_else(|| why.clone())? {
            Ok(work) => notices.push(Notice::Failed(work, why)),
            // Its sender is unknown here, and is told of the failure itself.
            Err(slot) => self.receives.free.push(slot),
        }
        Ok(())
    }
}

/// Both "any sender" and "no such address".
const FI_ADDR_NONE: fi_addr_t = u64::MAX;

/// An option whose value is a plain number, if the provider knows it.
fn option<T: bytemuck::Pod>(endpoint: &Object<fid_ep>, name: c_int) -> Option<T> {
    let (mut value, mut len) = (T::zeroed(), size_of::<T>());
    let (fid, room) = (endpoint.fid(), ptr::from_mut(&mut value).cast());
    // SAFETY: the provider writes at most `len` bytes.
    let code = unsafe { call!(endpoint, ops => getopt(fid, FI_OPT_ENDPOINT as _, name, room, &mut len)) };
    (code == 0).then_some(value)
}

fn address(library: &Library, endpoint: &Object<fid_ep>) -> io::Result<Vec<u8>> {
    let mut address = vec![0; 256];
    let mut len = address.len();
    // SAFETY: the provider writes at most `len` bytes.
    library.check(unsafe {
        call!(endpoint, cm => getname(endpoint.fid(), address.as_mut_ptr().cast(), &mut len))
    })?;
    address.truncate(len);
    Ok(address)
}

impl Carrier for Endpoint {
    type Handle = Pin;

    fn profile(&self) -> &Profile {
        &self.profile
    }

    unsafe fn register(&mut self, memory: NonNull<[u8]>, purpose: Purpose) -> io::Result<Registered<Pin>> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.domain.register(self.endpoint(), memory, purpose) }
    }

    fn reach(&mut self, peer: Rank, address: &[u8]) -> Result<(), String> {
        if !self.known.contains_key(address) {
            let (table, bytes, mut route) = (&self.addresses, address.as_ptr().cast(), FI_ADDR_NONE);
            // SAFETY: the address is of this provider's kind and length.
            let count =
                unsafe { call!(table, ops => insert(table.raw(), bytes, 1, &mut route, 0, ptr::null_mut())) };
            self.domain.library.check(count).map_err(|error| registration::explain(&error))?;
            if count != 1 {
                return Err("the provider has no route to that address".into());
            }
            self.known.insert(address.into(), route);
            // With too few buffers, senders are held back but nothing is lost.
            _ = self.want_receives(FEWEST_RECEIVES + self.known.len() * RECEIVES_PER_PEER);
        }
        self.routes[peer as usize] = self.known[address];
        Ok(())
    }

    fn leave(&mut self, _peer: Rank) {}

    #[inline]
    unsafe fn post(
        &mut self,
        peer: Rank,
        operation: Operation,
        local: Span,
        work: Work,
    ) -> Result<bool, String> {
        let (context, addr) = (self.context(work as usize), self.routes[peer as usize]);
        let (endpoint, start) = (self.endpoint(), local.start.as_ptr().cast());
        let mut key = local.local_key as *mut c_void;
        // SAFETY: the caller answers for the memory, and the context is this work's alone.
        let code = unsafe {
            match operation {
                Operation::Send { more } => {
                    let msg_iov = &iovec { iov_base: start, iov_len: local.len };
                    let message = fi_msg { msg_iov, desc: &mut key, iov_count: 1, addr, context, data: 0 };
                    // With a weaker completion, a provider that reconnects by itself could lose it unseen.
                    let flags = FI_COMPLETION | FI_TRANSMIT_COMPLETE | if more { FI_MORE } else { 0 };
                    call!(endpoint, msg => sendmsg(endpoint.raw(), &message, flags.into()))
                }
                Operation::Read(from) => {
                    call!(endpoint, rma => read(endpoint.raw(), start, local.len, key, addr, from.address, from.key, context))
                }
                Operation::Write(_) => unreachable!("the profile has no writes"),
            }
        };
        match code as c_int {
            0 => Ok(true),
            code if code == -libc::EAGAIN => Ok(false),
            code => Err(registration::explain(&self.domain.library.error(code))),
        }
    }

    #[inline]
    fn poll(&mut self, notices: &mut Vec<Notice>) -> Result<(), String> {
        // Buffers go back only now, so that an answer to their packets has left first.
        self.post_receives();
        let mut entries = [MaybeUninit::uninit(); 32];
        let count = self.queues.read(&mut entries);
        for entry in &entries[..count.max(0) as usize] {
            // SAFETY: the provider has filled this many.
            let fi_cq_msg_entry { op_context, len, .. } = unsafe { entry.assume_init() };
            match self.owner(op_context) {
                Some(Ok(work)) => notices.push(Notice::Finished(work)),
                Some(Err(buffer)) => {
                    notices.push(Notice::Arrived { buffer, bytes: self.receives.span(buffer, len) })
                }
                None => {}
            }
        }
        match -count as c_int {
            ..=0 | libc::EAGAIN | libc::EINTR => {}
            code if code == FI_EAVAIL as c_int => self.take_failure(notices)?,
            code => self.fault = Some(self.domain.library.error(code)),
        }
        self.polls = self.polls.wrapping_add(1);
        if self.polls.is_multiple_of(POLLS_PER_CHECK) {
            self.queues.check_events(&self.domain).map_err(|error| error.to_string())?;
        }
        self.fault.take().map_or(Ok(()), |error| Err(registration::explain(&error)))
    }

    #[inline]
    fn recycle(&mut self, buffer: u32) {
        self.receives.free.push(buffer);
    }

    fn arm(&mut self, notices: &mut Vec<Notice>) -> Result<bool, String> {
        self.queues.check_events(&self.domain).map_err(|error| error.to_string())?;
        self.poll(notices)?;
        Ok(self.receives.free.len() < self.wanted_receives && self.queues.try_wait(&self.domain))
    }

    fn descriptor(&self) -> Option<RawFd> {
        self.queues.descriptor
    }

    fn halt(&mut self) {
        self.lingering = self.endpoint.take().or(self.lingering.take()).and_then(Object::close);
    }
}
