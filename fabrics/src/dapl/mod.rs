//! uDAPL 2.0: a connection for each pair of ranks that talk, on an adapter that dat.conf lists.

mod adapter;
mod connection;
mod exchange;
mod library;
mod registry;

#[allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks)]
mod sys {
    include!(concat!(env!("OUT_DIR"), "/dapl.rs"));
}

use std::net::IpAddr;
use std::path::Path;

use self::adapter::Adapter;
use self::connection::{RECEIVES, REQUESTS};
use self::exchange::Exchange;
use self::registry::{Entry, Registry};
use crate::carrier::{self, Profile, SLOT};
use crate::{Fabric, Fault, Footprint, Job, registration, vendor};

const DEVICES: &str = "/sys/class/infiniband";

const DEPTH: usize = 256;
/// Past this many connections, idle ones are closed.
const CONNECTIONS: usize = 80;
/// Busy ones, and those still closing, may go past that, up to this many.
const MOST_CONNECTIONS: usize = 4 * CONNECTIONS;

pub fn open(job: &Job) -> Result<Box<dyn Fabric>, Fault> {
    if !Path::new(DEVICES).read_dir().is_ok_and(|mut devices| devices.next().is_some()) {
        return Err(Fault::Absent("there is no RDMA device".into()));
    }
    let path = Registry::find().ok_or_else(|| Fault::Absent("there is no /etc/dat.conf".into()))?;
    let name = weft_settings::DAPL_PROVIDER.get().or_else(|| std::env::var("I_MPI_DAPL_PROVIDER").ok());
    open_on(job, &path, name.as_deref().map(str::trim).filter(|name| !name.is_empty()))
}

/// Opens the adapter of that `name` in the dat.conf at `path`, or else the first that works.
pub fn open_on(job: &Job, path: &Path, name: Option<&str>) -> Result<Box<dyn Fabric>, Fault> {
    let Registry { path, mut entries, complaints } = Registry::read(path).map_err(Fault::Broken)?;
    entries.retain(|entry| name.map_or_else(|| is_here(&entry.device, &job.host), |name| entry.name == name));
    entries.sort_by_key(|entry| !entry.is_default);
    if entries.is_empty() {
        let wanted = name.map_or("for a device of this host".into(), |name| format!("named {name}"));
        let text = format!("{} has no uDAPL 2 entry {wanted}", path.display());
        return Err(match complaints.first() {
            Some(complaint) => Fault::Broken(format!("{text} ({complaint})")),
            None if name.is_some() => Fault::Broken(text),
            None => Fault::Absent(text),
        });
    }
    vendor::keeping_signal_handlers(|| {
        let dat = library::get()?;
        registration::raise_locked_limit();
        let mut first_failure = None;
        for entry in &entries {
            match open_entry(job, dat, entry) {
                Ok(fabric) => return Ok(fabric),
                Err(why) => {
                    _ = first_failure.get_or_insert(format!("{} in {}: {why}", title(entry), path.display()))
                }
            }
        }
        Err(Fault::Broken(first_failure.expect("an entry was tried")))
    })
}

/// A provider would look any other word up as a host name, which can take seconds for each of dozens.
fn is_here(device: &str, host: &str) -> bool {
    let is_interface = |interface: if_addrs::Interface| {
        interface.name == device || device.parse::<IpAddr>() == Ok(interface.ip())
    };
    Path::new(DEVICES).join(device).exists()
        || if_addrs::get_if_addrs().is_ok_and(|interfaces| interfaces.into_iter().any(is_interface))
        || device.starts_with(host.split('.').next().unwrap_or(host))
}

fn title(entry: &Entry) -> String {
    format!("{} ({} {})", entry.name, entry.device, entry.port)
}

fn completions(job_size: u32) -> usize {
    // A peer's old connection may still be closing when its new one is made.
    DEPTH + RECEIVES * MOST_CONNECTIONS.min(4 * job_size as usize)
}

fn open_entry(job: &Job, dat: &'static sys::Dat, entry: &Entry) -> Result<Box<dyn Fabric>, String> {
    let name = library::provide(entry)?;
    let explain = |error| registration::explain(&error);
    let adapter =
        Adapter::open(dat, &name, completions(job.size), job.size as usize + 256).map_err(explain)?;
    let file = entry.library.rsplit('/').next().unwrap_or_default();
    let profile = Profile {
        name: title(entry),
        kind: file.split('.').next().unwrap_or_default().into(),
        address: bytemuck::bytes_of(&adapter.address).into(),
        datagram: SLOT,
        prefix: 0,
        window: connection::WINDOW,
        depth: DEPTH,
        longest_copy: if adapter.reads_at_once > 0 { adapter.longest_copy as usize } else { 0 },
        writes: true,
        needs_polling: false,
        footprint: footprint(job.size),
    };
    carrier::open(job, Exchange::new(job, adapter, profile).map_err(explain)?)
}

pub fn footprint(job_size: u32) -> Footprint {
    // An event as the library queues it, and its entry in the adapter's queue.
    const PER_EVENT: usize = size_of::<sys::DAT_EVENT>() + 16 + 64;
    // A request's entry in its queue pair, with room for inline data, and the library's record of it.
    const PER_REQUEST: usize = 512 + 64;
    let (size, events) = (job_size as usize, completions(job_size) * 5 / 4 + job_size as usize + 256);
    Footprint {
        shared: DEPTH * SLOT + events * PER_EVENT + size * (12 + carrier::PER_PEER),
        per_connection: RECEIVES * (SLOT + 128) + REQUESTS * PER_REQUEST + 4096,
        connections: CONNECTIONS,
    }
}
