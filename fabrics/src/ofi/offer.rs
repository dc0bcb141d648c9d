//! Which providers and devices to try, and in what order.

use std::ffi::{CString, c_int};
use std::path::{Path, PathBuf};
use std::ptr::{self, NonNull};
use std::rc::Rc;

use super::library::{Library, text};
use super::sys::*;
use crate::{Rank, nearest};

/// The drivers of adapters that need libfabric, and their providers, best first.
const ADAPTERS: [(&str, &[&str]); 3] = [("efa", &["efa"]), ("cxi", &["cxi"]), ("hfi1", &["opx", "psm2"])];

/// The providers for the first such adapter under `sysfs`.
pub fn needed_providers(sysfs: &Path) -> Option<&'static [&'static str]> {
    let devices =
        ["class/infiniband", "class/cxi"].into_iter().flat_map(|class| sysfs.join(class).read_dir());
    let drivers =
        devices.flatten().flatten().flat_map(|device| device.path().join("device/driver").read_link());
    let drivers: Vec<_> = drivers.filter_map(|path| Some(path.file_name()?.to_str()?.to_owned())).collect();
    let is_present = |name: &str| drivers.iter().any(|driver| driver.starts_with(name));
    ADAPTERS.iter().find(|(driver, _)| is_present(driver)).map(|&(_, providers)| providers)
}

/// A list from the library.
struct List(&'static Library, *mut fi_info);

impl Drop for List {
    fn drop(&mut self) {
        // SAFETY: the library made the list, or it is null.
        unsafe { (self.0.freeinfo)(self.1) };
    }
}

/// One way to use one device.
pub struct Offer {
    info: NonNull<fi_info>,
    pub provider: String,
    pub fabric: String,
    pub domain: String,
    _list: Rc<List>,
}

impl Offer {
    /// What `provider`, or any, offers: with reads of remote memory, or with messages alone.
    pub fn list(library: &'static Library, provider: Option<&str>, reads: bool) -> Vec<Self> {
        // SAFETY: the library allocates the hints with all their parts, and frees the name with them.
        let list = unsafe {
            let hints = List(library, (library.dupinfo)(ptr::null()));
            let Some(wanted) = hints.1.as_mut() else { return Vec::new() };
            describe_needs(wanted, reads);
            if let Some(name) = provider.and_then(|name| CString::new(name).ok()) {
                (*wanted.fabric_attr).prov_name = libc::strdup(name.as_ptr());
            }
            let mut first = ptr::null_mut();
            if (library.getinfo)(library.interface(), ptr::null(), ptr::null(), 0, wanted, &mut first) != 0 {
                return Vec::new();
            }
            Rc::new(List(library, first))
        };
        // SAFETY: each entry lives as long as the list, and has all its parts.
        let mut offers: Vec<_> = unsafe {
            std::iter::successors(NonNull::new(list.1), |info| NonNull::new(info.as_ref().next))
                .map(|info| Self {
                    info,
                    provider: text((*info.as_ref().fabric_attr).prov_name),
                    fabric: text((*info.as_ref().fabric_attr).name),
                    domain: text((*info.as_ref().domain_attr).name),
                    _list: list.clone(),
                })
                .collect()
        };
        // Weft needs nothing of the protocol that the `efa` fabric adds.
        offers.sort_by_key(|offer| offer.fabric != "efa-direct");
        offers
    }

    pub fn raw(&self) -> *mut fi_info {
        self.info.as_ptr()
    }

    pub fn info(&self) -> &fi_info {
        // SAFETY: the list is alive.
        unsafe { self.info.as_ref() }
    }

    pub fn is_efa(&self) -> bool {
        self.provider == "efa"
    }

    /// What both ends must share. EFA's two fabrics cannot talk to each other.
    pub fn kind(&self) -> &str {
        if self.is_efa() { &self.fabric } else { &self.provider }
    }

    /// Whether `name` is this device's, with or without the ending that some providers add.
    pub fn is_on(&self, name: &str) -> bool {
        self.domain.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
    }

    /// The adapter's folder in sysfs. Providers on top of IP have none.
    fn adapter(&self) -> Option<PathBuf> {
        // SAFETY: the parts that are present live as long as the list.
        let pci = unsafe {
            let bus = self.info().nic.as_ref()?.bus_attr.as_ref()?;
            (bus.bus_type == FI_BUS_PCI).then_some(bus.attr.pci)?
        };
        let fi_pci_attr { domain_id, bus_id, device_id, function_id } = pci;
        Some(
            format!("/sys/bus/pci/devices/{domain_id:04x}:{bus_id:02x}:{device_id:02x}.{function_id:x}")
                .into(),
        )
    }
}

/// Keeps the order of providers, and puts each one's adapters in order of distance.
pub fn nearest_first(offers: Vec<Offer>, rank: Rank) -> Vec<Offer> {
    let kinds = Vec::from_iter(offers.iter().map(|offer| offer.kind().to_owned()));
    let rated = offers.into_iter().enumerate().map(|(place, offer)| {
        let provider = kinds.iter().position(|kind| kind == offer.kind());
        // Layered providers offer each IP network, and those may not meet, so all ranks take the first.
        let adapter = offer.adapter().filter(|_| !offer.provider.contains(';'));
        ((provider, adapter.map(|adapter| nearest::distance(&adapter)).ok_or(place)), offer)
    });
    nearest::in_order(rated.collect(), rank)
}

/// Each mode bit set here is a duty that Weft takes on if the provider leaves it set.
///
/// # Safety
/// `hints` has all its parts.
unsafe fn describe_needs(hints: &mut fi_info, reads: bool) {
    // Without FI_LOCAL_COMM, EFA leaves out its own shared memory, which cannot wake a sleeper.
    hints.caps = u64::from(FI_MSG | FI_SEND | FI_RECV) | FI_REMOTE_COMM;
    // No operation has more than one buffer or carries completion data, so the last two cost nothing.
    hints.mode = FI_CONTEXT | FI_CONTEXT2 | FI_ASYNC_IOV | FI_RX_CQ_DATA;
    let mut memory = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;
    // These concern counters, device memory and collectives, none of which is used.
    memory |= FI_MR_RMA_EVENT | FI_MR_HMEM | FI_MR_COLLECTIVE;
    if reads {
        hints.caps |= u64::from(FI_RMA | FI_READ | FI_REMOTE_READ);
    } else {
        // A raw key does not fit a `Region`, and only Weft's own pages are known never to move. The prefix
        // is held back until now because `efa` takes it when offered, and then gives up reads.
        memory |= FI_MR_RAW | FI_MR_MMU_NOTIFY;
        hints.mode |= FI_MSG_PREFIX;
    }
    // SAFETY: the caller's promise.
    unsafe {
        (*hints.ep_attr).type_ = FI_EP_RDM;
        let domain = &mut *hints.domain_attr;
        domain.mr_mode = memory as c_int;
        domain.threading = FI_THREAD_DOMAIN;
        domain.resource_mgmt = FI_RM_ENABLED;
        *data_progress(domain) = FI_PROGRESS_MANUAL;
    }
}

/// The headers of libfabric 2 put this field in a union, so it is found by its place.
pub fn data_progress(domain: *mut fi_domain_attr) -> *mut fi_progress {
    domain
        .wrapping_byte_add(std::mem::offset_of!(fi_domain_attr, control_progress) + size_of::<fi_progress>())
        .cast()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_some_adapters_need_libfabric() {
        let cases: [(&str, &str, Option<&[&str]>); 4] = [
            ("infiniband/mlx5_0", "mlx5_core", None),
            ("infiniband/hfi1_0", "hfi1", Some(&["opx", "psm2"])),
            ("cxi/cxi0", "cxi_ss1", Some(&["cxi"])),
            ("infiniband/rdmap0s6", "efa", Some(&["efa"])),
        ];
        let sysfs = tempfile::tempdir().unwrap();
        assert_eq!(needed_providers(sysfs.path()), None);
        for (device, driver, providers) in cases {
            let device = sysfs.path().join("class").join(device).join("device");
            std::fs::create_dir_all(&device).unwrap();
            std::os::unix::fs::symlink(format!("../../bus/pci/drivers/{driver}"), device.join("driver"))
                .unwrap();
            assert_eq!(needed_providers(sysfs.path()), providers);
        }
    }
}
