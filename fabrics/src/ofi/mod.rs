//! libfabric's reliable datagrams, for the adapters that need them: EFA, Slingshot and Omni-Path.

mod domain;
mod endpoint;
mod library;
mod offer;
mod queue;

#[allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks)]
mod sys {
    include!(concat!(env!("OUT_DIR"), "/ofi.rs"));
}

use std::path::Path;

use self::endpoint::Endpoint;
use self::library::Library;
use self::offer::Offer;
use crate::carrier::{self, SLOT};
use crate::{Fabric, Fault, Footprint, Job, registration, vendor};

pub fn open(job: &Job) -> Result<Box<dyn Fabric>, Fault> {
    let is_provider_named = job.named && std::env::var_os("FI_PROVIDER").is_some();
    let providers = match offer::needed_providers(Path::new("/sys")) {
        Some(providers) if !is_provider_named => providers,
        _ if job.named => &[],
        _ => return Err(Fault::Absent("no adapter here needs libfabric".into())),
    };
    open_on(job, providers, weft_settings::OFI_DEVICE.get().as_deref()).map_err(|fault| match fault {
        Fault::Absent(why) if !providers.is_empty() => {
            Fault::Broken(format!("the {} adapter needs libfabric: {why}", providers[0]))
        }
        fault => fault,
    })
}

/// Opens the first of `providers` that works, or of all if there are none, on `device` or the nearest.
pub fn open_on(job: &Job, providers: &[&str], device: Option<&str>) -> Result<Box<dyn Fabric>, Fault> {
    vendor::keeping_signal_handlers(|| {
        let library = Library::get(job.size)?;
        registration::raise_locked_limit();
        let any = providers.is_empty().then_some(None);
        let mut first_failure = None;
        for provider in providers.iter().copied().map(Some).chain(any) {
            for reads in [true, false] {
                let mut offers = Offer::list(library, provider, reads);
                offers.retain(|offer| device.is_none_or(|name| offer.is_on(name)));
                for offer in offer::nearest_first(offers, job.rank) {
                    let opened = Endpoint::open(library, &offer, reads, job.size)
                        .map_err(|e| registration::explain(&e));
                    match opened.and_then(|endpoint| {
                        endpoint.map(|endpoint| carrier::open(job, endpoint)).transpose()
                    }) {
                        Ok(Some(fabric)) => return Ok(fabric),
                        Ok(None) => break,
                        Err(why) => {
                            _ = first_failure.get_or_insert(format!(
                                "{} {}: {why}",
                                offer.kind(),
                                offer.domain
                            ))
                        }
                    }
                }
            }
        }
        Err(Fault::Broken(first_failure.unwrap_or_else(|| nothing_offered(library, providers, device))))
    })
}

fn nothing_offered(library: &Library, providers: &[&str], device: Option<&str>) -> String {
    let (major, minor) = (library.version >> 16, library.version & 0xffff);
    let names = providers.iter().map(|name| format!("{name} ")).collect::<Vec<_>>().join("or ");
    let place = device.map_or(String::new(), |name| format!(" on {name} (WEFT_OFI_DEVICE)"));
    let filter =
        std::env::var("FI_PROVIDER").map_or(String::new(), |list| format!(" that FI_PROVIDER={list} allows"));
    format!(
        "libfabric {major}.{minor} has no {names}provider of reliable datagrams{place}{filter}; \
         `fi_info -t FI_EP_RDM` lists what it has"
    )
}

/// For efa-direct, whose own memory is its queues. Other providers add buffers that Weft cannot see.
pub fn footprint(job_size: u32) -> Footprint {
    // A request's entry in its queue and in the completion queue, and its context.
    const PER_REQUEST: usize = 3 * 64;
    // An entry in the provider's address table, with its address handle.
    const PER_ADDRESS: usize = 512;
    Footprint {
        shared: (endpoint::DEPTH + endpoint::MOST_RECEIVES) * (SLOT + PER_REQUEST)
            + job_size as usize * (16 + carrier::PER_PEER + PER_ADDRESS),
        per_connection: 0,
        connections: usize::MAX,
    }
}
