//! The ports that this process has open.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::Mutex;
use weft_fabrics::port::Port;

use crate::{Class, Engine, Error, Result};

static PORTS: Mutex<Vec<Arc<Port>>> = Mutex::new(Vec::new());
static COUNT: AtomicUsize = AtomicUsize::new(0);

pub(super) fn any_open() -> bool {
    COUNT.load(SeqCst) > 0
}

impl Engine {
    /// Opens a port for [`crate::Comm::accept`], and returns the name by which others connect to it.
    pub fn open_port(&self) -> Result<String> {
        let port =
            Port::open().map_err(|error| Error::new(Class::Other, format!("cannot open a port: {error}")))?;
        let name = port.name().to_owned();
        PORTS.lock().push(Arc::new(port));
        COUNT.fetch_add(1, SeqCst);
        Ok(name)
    }

    pub fn close_port(&self, name: &str) -> Result<()> {
        let port = self.port(name)?;
        let mut ports = PORTS.lock();
        ports.retain(|other| !Arc::ptr_eq(other, &port));
        COUNT.store(ports.len(), SeqCst);
        port.close();
        Ok(())
    }

    pub(crate) fn port(&self, name: &str) -> Result<Arc<Port>> {
        let found = PORTS.lock().iter().find(|port| port.name() == name.trim()).cloned();
        found.ok_or_else(|| Error::new(Class::Port, format!("this process has no open port named {name:?}")))
    }

    pub(super) fn close_ports(&self) {
        PORTS.lock().drain(..).for_each(|port| port.close());
        COUNT.store(0, SeqCst);
    }
}
